// Prints what the tracer reports of a mark, and of one call of HIP.
#include <hip/hip_runtime.h>
#include <roctracer/roctracer_hip.h>
#include <roctracer/roctracer_roctx.h>
#include <roctracer/roctx.h>

#include <cstdio>

static void on_mark(uint32_t, uint32_t, const void *data, void *) {
    std::printf("mark: %s\n", static_cast<const roctx_api_data_t *>(data)->args.message);
}

static void on_call(uint32_t domain, uint32_t operation, const void *data, void *) {
    if (static_cast<const hip_api_data_t *>(data)->phase == ACTIVITY_API_PHASE_ENTER) {
        std::printf("call: %s\n", roctracer_op_string(domain, operation, 0));
    }
}

int main() {
    if (roctracer_enable_domain_callback(ACTIVITY_DOMAIN_ROCTX, on_mark, nullptr)) return 1;
    if (roctracer_enable_domain_callback(ACTIVITY_DOMAIN_HIP_API, on_call, nullptr)) return 1;
    roctxMark("here");
    int version;
    return hipRuntimeGetVersion(&version);
}
