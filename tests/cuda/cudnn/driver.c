// A libcuda.so.1 without a card. cuDNN plans attention only where it can load its kernels.

int cuInit(void) { return 100; }  // CUDA_ERROR_NO_DEVICE

int cuDriverGetVersion(int* version) {
  *version = 13000;
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = 0;
  return 0;
}

int cuGetErrorString(int error, const char** text) {
  *text = error == 0 ? "no error" : "there is no card";
  return 0;
}

static int give_a_handle(void** handle) {
  *handle = handle;
  return 0;
}

static int succeed(void) { return 0; }

#define GIVES_A_HANDLE(name) int name(void**) __attribute__((alias("give_a_handle")));
#define SUCCEEDS(name) int name(void) __attribute__((alias("succeed")));

GIVES_A_HANDLE(cuLibraryLoadData)
GIVES_A_HANDLE(cuLibraryGetKernel)

// cuDNN looks these up, and calls none whose result matters to a plan.
SUCCEEDS(cuCtxGetCurrent)
SUCCEEDS(cuCtxGetLimit)
SUCCEEDS(cuCtxPopCurrent)
SUCCEEDS(cuCtxPushCurrent)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuGetErrorName)
SUCCEEDS(cuKernelGetAttribute)
SUCCEEDS(cuKernelSetAttribute)
SUCCEEDS(cuLaunchCooperativeKernel)
SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuLaunchKernelEx)
SUCCEEDS(cuLibraryLoadFromFile)
SUCCEEDS(cuLibraryUnload)
SUCCEEDS(cuLinkAddData)
SUCCEEDS(cuLinkComplete)
SUCCEEDS(cuLinkCreate)
SUCCEEDS(cuLinkDestroy)
SUCCEEDS(cuOccupancyMaxPotentialClusterSize)
SUCCEEDS(cuStreamGetCtx)
