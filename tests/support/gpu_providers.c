/* A mock of ONNX Runtime's GPU build: the CPU build at RUNTIME, with CUDA and TensorRT providers
 * that append what they are asked for to the file RECORD. It shows how sightd sets them up, not that
 * a real provider works. API_SLOTS and SLOT_<function> give the layout of OrtApi. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LOG_ERROR = 3, EP_FAIL = 11 };
typedef void *Status;
typedef void Logger(void *, int, const char *, const char *, const char *, const char *);
struct base { void **(*get_api)(unsigned); const char *(*get_version)(void); };

static struct base real_base, base;
static void **real, *api[API_SLOTS], *logger_argument;
static Logger *logger;
static __thread char options[4096], engine[4096];
static __thread int is_on_host;

#define REAL(name) ((Status(*)())real[SLOT_##name])

static Status record(const char *what, const char *details) {
  FILE *file = fopen(RECORD, "a");
  fprintf(file, "%s%s\n", what, details);
  fclose(file);
  return NULL;
}

static Status create_env(Logger *function, void *argument, int level, const char *id, void **out) {
  logger = function;
  logger_argument = argument;
  return REAL(CreateEnvWithCustomLogger)(function, argument, level, id, out);
}

static Status list_providers(char ***names, int *count) {
  static char *all[] = {"TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"};
  *names = all;
  *count = 3;
  return NULL;
}

static Status release(void) { return NULL; }

static Status create_options(void **out) {
  options[0] = 0;
  *out = options;
  return NULL;
}

static Status update_options(void *self, const char **keys, const char **values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    size_t used = strlen(options);
    snprintf(options + used, sizeof options - used, " %s=%s", keys[i], values[i]);
    if (!strcmp(keys[i], "trt_engine_cache_path")) snprintf(engine, sizeof engine, "%s/engine", values[i]);
  }
  return NULL;
}

static Status append_cuda(void) { return record("cuda", options); }
static Status append_tensorrt(void) { return record("tensorrt", options); }

/* Like TensorRT, it gives the cause only in the log. */
static Status reject_engine(void) {
  logger(logger_argument, LOG_ERROR, "onnxruntime", "", "tensorrt_execution_provider.h:90 log", "the plan is cut short");
  return REAL(CreateStatus)(EP_FAIL, "TensorRT EP could not deserialize engine from cache");
}

static Status create_session(void *env, const char *model, void *settings, void **out) {
  if (engine[0]) {
    FILE *file = fopen(engine, "r");
    if (!file) {
      record("built", "");
      file = fopen(engine, "w+");
      fputs(getenv("STAND_IN_BUILDS_BAD_ENGINES") ? "" : "plan", file);
      rewind(file);
    }
    int is_empty = fgetc(file) == EOF;
    fclose(file);
    engine[0] = 0;
    if (is_empty) return reject_engine();
  }
  return REAL(CreateSession)(env, model, settings, out);
}

/* No node is reported as left to the CPU. */
static Status end_profiling(void *session, void *allocator, char **path) {
  Status status = REAL(SessionEndProfiling)(session, allocator, path);
  FILE *file = fopen(*path, "w");
  fputs("[]", file);
  fclose(file);
  return status;
}

/* Device memory is bound as if it were the host's, and a run on it is skipped. */
static Status create_memory_info(const char *name, int allocator, int device, int kind, void **out) {
  return REAL(CreateMemoryInfo)("Cpu", allocator, 0, kind, out);
}

static Status bind_output_to_host(void *binding, const char *name, void *memory) {
  is_on_host = 1;
  return REAL(BindOutputToDevice)(binding, name, memory);
}

static Status run(void *session, void *settings, void *binding) {
  if (!is_on_host) return NULL;
  is_on_host = 0;
  return REAL(RunWithBinding)(session, settings, binding);
}

static void **get_api(unsigned version) {
  real = real_base.get_api(version);
  memcpy(api, real, sizeof api);
  api[SLOT_CreateEnvWithCustomLogger] = create_env;
  api[SLOT_GetAvailableProviders] = list_providers;
  api[SLOT_ReleaseAvailableProviders] = release;
  api[SLOT_CreateCUDAProviderOptions] = api[SLOT_CreateTensorRTProviderOptions] = create_options;
  api[SLOT_UpdateCUDAProviderOptions] = api[SLOT_UpdateTensorRTProviderOptions] = update_options;
  api[SLOT_ReleaseCUDAProviderOptions] = api[SLOT_ReleaseTensorRTProviderOptions] = release;
  api[SLOT_SessionOptionsAppendExecutionProvider_CUDA_V2] = append_cuda;
  api[SLOT_SessionOptionsAppendExecutionProvider_TensorRT_V2] = append_tensorrt;
  api[SLOT_CreateSession] = create_session;
  api[SLOT_SessionEndProfiling] = end_profiling;
  api[SLOT_CreateMemoryInfo] = create_memory_info;
  api[SLOT_BindOutputToDevice] = bind_output_to_host;
  api[SLOT_RunWithBinding] = run;
  return api;
}

struct base *OrtGetApiBase(void) {
  struct base *(*get_base)(void) = dlsym(dlopen(RUNTIME, RTLD_NOW), "OrtGetApiBase");
  real_base = *get_base();
  base = (struct base){get_api, real_base.get_version};
  return &base;
}
