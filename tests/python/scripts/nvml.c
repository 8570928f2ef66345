/* Stands in for NVIDIA's management library: two GPUs, of which the second reports no rates. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes" /* Only dlsym looks for them. */

static int devices[2];

int nvmlInit_v2(void)
{
    return 0;
}

int nvmlShutdown(void)
{
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = 2;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device)
{
    *device = &devices[index];
    return 0;
}

int nvmlDeviceGetUtilizationRates(void *device, unsigned rates[2])
{
    rates[0] = 70;
    rates[1] = 5;
    return device == &devices[0] ? 0 : 3;
}

int nvmlDeviceGetMemoryInfo(void *device, unsigned long long memory[3])
{
    memory[0] = 80000000000;
    memory[1] = 0;
    memory[2] = device == &devices[0] ? 6000000000 : 1;
    return 0;
}
