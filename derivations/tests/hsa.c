// Starts the runtime, and makes a queue on each GPU. The kernel refuses a queue whose save area has the wrong size.
#include <hsa/hsa.h>
#include <stdio.h>

static hsa_status_t make_queue(hsa_agent_t agent, void *count) {
    hsa_device_type_t type;
    hsa_status_t status = hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
    if (status != HSA_STATUS_SUCCESS || type != HSA_DEVICE_TYPE_GPU) return status;

    hsa_queue_t *queue;
    status = hsa_queue_create(agent, 1024, HSA_QUEUE_TYPE_MULTI, NULL, NULL, UINT32_MAX, UINT32_MAX, &queue);
    if (status != HSA_STATUS_SUCCESS) return status;
    ++*(int *)count;
    return hsa_queue_destroy(queue);
}

int main(void) {
    hsa_status_t status = hsa_init();
    if (status != HSA_STATUS_SUCCESS) {
        printf("hsa_init: %d\n", status);
        return 0;
    }
    int count = 0;
    status = hsa_iterate_agents(make_queue, &count);
    if (status == HSA_STATUS_SUCCESS && count > 0) {
        puts("every GPU made a queue");
    } else {
        printf("status %d after %d queues\n", status, count);
    }
    return hsa_shut_down();
}
