// Samples a sine wave. `sin` and `get_global_id` come from the device libraries.
kernel void wave(global float *samples, float step) {
    size_t i = get_global_id(0);
    samples[i] = sin(step * i);
}
