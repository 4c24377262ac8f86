/* A mock of NVML with fixed readings. It shows that they reach Prometheus, not that a real
 * driver gives them. The second of its two GPUs reports no load, as under MIG. */
#include <stdio.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3 };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
struct rates { unsigned gpu, memory; };

static unsigned gpus[] = {0, 1};

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, unsigned **gpu) { *gpu = &gpus[index]; return SUCCESS; }
int nvmlDeviceGetName(unsigned *gpu, char *name, unsigned room) { snprintf(name, room, "Stand-in %u", *gpu); return SUCCESS; }
int nvmlDeviceGetUUID(unsigned *gpu, char *uuid, unsigned room) { snprintf(uuid, room, "GPU-%u", *gpu); return SUCCESS; }

int nvmlDeviceGetMemoryInfo_v2(unsigned *gpu, struct memory *memory) {
  memory->total = 8000;
  memory->used = 1000 + *gpu;
  return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(unsigned *gpu, struct rates *rates) {
  *rates = (struct rates){.gpu = 25, .memory = 10};
  return *gpu == 0 ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetDecoderUtilization(unsigned *gpu, unsigned *percent, unsigned *period) {
  *percent = 75;
  *period = 1000;
  return *gpu == 0 ? SUCCESS : NOT_SUPPORTED;
}
