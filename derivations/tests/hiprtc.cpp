// Compiles a kernel at run time for two targets, and prints the target that each code object is marked with.
// Then it compiles the kernel for the first GPU and prints its result, or else the name of the error.
#define __HIP_PLATFORM_AMD__
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>

// `cbrtf` comes from the device libraries.
static const char source[] = R"(extern "C" __global__ void cube_root(float *x) { *x = cbrtf(*x); })";

static std::string compile(const std::string &target) {
    const std::string option = "--offload-arch=" + target;
    const char *options[] = {option.c_str()};
    hiprtcProgram program;
    size_t size = 0;
    hiprtcCreateProgram(&program, source, "cube_root.hip", 0, nullptr, nullptr);
    if (hiprtcCompileProgram(program, 1, options) != HIPRTC_SUCCESS) {
        hiprtcGetProgramLogSize(program, &size);
        std::string log(size, '\0');
        hiprtcGetProgramLog(program, log.data());
        throw std::runtime_error(target + ": " + log);
    }
    hiprtcGetCodeSize(program, &size);
    std::string code(size, '\0');
    hiprtcGetCode(program, code.data());
    hiprtcDestroyProgram(&program);
    return code;
}

static hipError_t run() {
    float *x;
    hipDeviceProp_t device;
    hipModule_t module;
    hipFunction_t kernel;
    if (hipError_t error = hipHostMalloc(&x, sizeof *x)) return error;
    if (hipError_t error = hipGetDeviceProperties(&device, 0)) return error;
    const std::string code = compile(device.gcnArchName);
    if (hipError_t error = hipModuleLoadData(&module, code.data())) return error;
    if (hipError_t error = hipModuleGetFunction(&kernel, module, "cube_root")) return error;
    *x = 27;
    void *arguments[] = {&x};
    if (hipError_t error = hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr)) return error;
    if (hipError_t error = hipDeviceSynchronize()) return error;
    std::printf("%.4g\n", *x);
    return hipSuccess;
}

int main() {
    for (const char *target : {"gfx1151", "gfx942"}) {
        const std::string code = compile(target);
        Elf64_Ehdr header;
        if (code.size() < sizeof header) return 1;
        std::memcpy(&header, code.data(), sizeof header);
        if (header.e_machine != EM_AMDGPU) return 1;
        std::printf("%s: %#x\n", target, header.e_flags & 0xff);
    }
    if (hipError_t error = run()) std::puts(hipGetErrorName(error));
}
