// The part of an export's library that is the same for every model.
#pragma once

#include <string_view>

namespace einloom::exporting {

inline constexpr std::string_view runtime_text = R"C(
// Loads tensors by name, and runs graphs through ggml's scheduler. It is the same for every model.
// Its includer defines RT_MAX_TENSORS, for one graph, and RT_MAX_ITEMS, for each list below.
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>
#include <gguf.h>
#include <math.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#define rt_seek(file, offset) _fseeki64(file, (long long) (offset), SEEK_SET)
#define RT_CORES GGML_DEFAULT_N_THREADS
#else
#include <unistd.h>
#define rt_seek(file, offset) fseek(file, (long) (offset), SEEK_SET)
#define RT_CORES ((int) sysconf(_SC_NPROCESSORS_ONLN))
#endif

#define RT_MAX_BACKENDS 8

static _Thread_local char rt_error[512];

static inline bool rt_fail(const char * format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(rt_error, sizeof rt_error, format, arguments);
  va_end(arguments);
  return false;
}

// Graphs.

// The type in the caller's memory. In ggml, a bool or a byte is an f32.
enum rt_type { RT_F32, RT_I32, RT_BOOL, RT_U8 };

struct rt_graph {
  struct ggml_context * ctx;
  struct ggml_cgraph * nodes;
  int n_inputs, n_outputs, n_updates, n_counts;
  struct { struct ggml_tensor * tensor; enum rt_type type; } inputs[RT_MAX_ITEMS], outputs[RT_MAX_ITEMS];
  struct { struct ggml_tensor * state, * next; } updates[RT_MAX_ITEMS];
  struct { struct ggml_tensor * tensor; const char * message; } counts[RT_MAX_ITEMS];
};

struct weights;
typedef void rt_builder(struct ggml_context *, struct rt_graph *, const struct weights *, const int64_t * sizes);

static inline struct ggml_tensor * rt_input(struct rt_graph * graph, enum rt_type type, int64_t ne0, int64_t ne1,
                                            int64_t ne2, int64_t ne3) {
  struct ggml_tensor * input =
      ggml_new_tensor_4d(graph->ctx, type == RT_I32 ? GGML_TYPE_I32 : GGML_TYPE_F32, ne0, ne1, ne2, ne3);
  ggml_set_input(input);
  graph->inputs[graph->n_inputs].tensor = input;
  graph->inputs[graph->n_inputs++].type = type;
  return input;
}

// Computes the tensor, and keeps its memory until the graph has run.
static inline struct ggml_tensor * rt_keep(struct rt_graph * graph, struct ggml_tensor * tensor) {
  ggml_set_output(tensor);
  if (tensor->view_src) ggml_set_output(tensor->view_src);
  ggml_build_forward_expand(graph->nodes, tensor);
  return tensor;
}

static inline void rt_output(struct rt_graph * graph, enum rt_type type, struct ggml_tensor * tensor) {
  graph->outputs[graph->n_outputs].tensor = rt_keep(graph, tensor);
  graph->outputs[graph->n_outputs++].type = type;
}

// Unless `next` was written in place, it is copied after the graph, so every node sees the old state.
static inline void rt_update(struct rt_graph * graph, struct ggml_tensor * state, struct ggml_tensor * next) {
  if (next == state) return;
  if (next->view_src == state) {
    ggml_build_forward_expand(graph->nodes, next);
    return;
  }
  graph->updates[graph->n_updates].state = state;
  graph->updates[graph->n_updates++].next = rt_keep(graph, next);
}

// The call fails with `message` unless this f32 is 0.
static inline void rt_require_zero(struct rt_graph * graph, struct ggml_tensor * count, const char * message) {
  graph->counts[graph->n_counts].tensor = rt_keep(graph, count);
  graph->counts[graph->n_counts++].message = message;
}

// Loading.

enum rt_role { RT_WEIGHT, RT_STATE /* starts as zeros */, RT_SAVED_STATE /* starts from the file */ };

// A list of these ends with a null name.
struct rt_tensor {
  const char * name;
  enum rt_role role;
  enum ggml_type type;
  int64_t ne[4];
  size_t member;  // where its pointer is in struct weights
};

struct rt_model {
  ggml_backend_t backends[RT_MAX_BACKENDS];  // the CPU is the last
  int n_backends;
  ggml_backend_sched_t scheduler;
  struct ggml_context * weights, * states;
  ggml_backend_buffer_t weight_memory, state_memory;
  void ** first_states;  // null for one that starts as zeros
  int n_states;
  // The latest graph stays allocated, for the next call of the same function and sizes.
  struct rt_graph graph;
  rt_builder * builder;
  int64_t sizes[RT_MAX_ITEMS];
};

static inline bool rt_add_backend(struct rt_model * rt, ggml_backend_dev_t device, int threads) {
  ggml_backend_t backend = ggml_backend_dev_init(device, NULL);
  if (!backend) return rt_fail("ggml could not start its device %s", ggml_backend_dev_name(device));
  rt->backends[rt->n_backends++] = backend;
  void * address = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_set_n_threads");
  ggml_backend_set_n_threads_t set_threads;
  memcpy(&set_threads, &address, sizeof set_threads);
  if (set_threads) set_threads(backend, threads);
  return true;
}

static inline bool rt_start_backends(struct rt_model * rt, const char * name, int threads) {
  if (ggml_backend_reg_count() == 0) ggml_backend_load_all();  // they are plug-ins in this build
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (!cpu) return rt_fail("ggml found no CPU backend");
  ggml_backend_dev_t device = name ? ggml_backend_dev_by_name(name) : ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU);
  if (!device && name) {
    rt_fail("ggml has no device \"%.64s\". It has:", name);
    for (size_t i = 0; i < ggml_backend_dev_count(); ++i) {
      const size_t used = strlen(rt_error);
      snprintf(rt_error + used, sizeof rt_error - used, " %s", ggml_backend_dev_name(ggml_backend_dev_get(i)));
    }
    return false;
  }
  if (!device) device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU);
  if (threads <= 0) threads = RT_CORES < GGML_DEFAULT_N_THREADS ? RT_CORES : GGML_DEFAULT_N_THREADS;
  if (device && device != cpu && !rt_add_backend(rt, device, threads)) return false;
  // Accelerators of the CPU, as BLAS, take the ops that they have.
  for (size_t i = 0; i < ggml_backend_dev_count() && rt->n_backends + 1 < RT_MAX_BACKENDS; ++i) {
    ggml_backend_dev_t other = ggml_backend_dev_get(i);
    const bool helps = other != device && ggml_backend_dev_type(other) == GGML_BACKEND_DEVICE_TYPE_ACCEL;
    if (helps && !rt_add_backend(rt, other, threads)) return false;
  }
  if (!rt_add_backend(rt, cpu, threads)) return false;
  rt->scheduler = ggml_backend_sched_new(rt->backends, NULL, rt->n_backends, RT_MAX_TENSORS, false, true);
  return true;
}

static inline struct ggml_context * rt_new_context(size_t bytes) {
  const struct ggml_init_params parameters = {.mem_size = bytes, .no_alloc = true};
  return ggml_init(parameters);
}

static inline struct ggml_tensor ** rt_member(struct weights * w, const struct rt_tensor * entry) {
  return (struct ggml_tensor **) ((char *) w + entry->member);
}

static inline bool rt_allocate(struct rt_model * rt, struct weights * w, const struct rt_tensor * list) {
  size_t count = 1;
  for (const struct rt_tensor * entry = list; entry->name; ++entry) ++count;
  rt->weights = rt_new_context(count * ggml_tensor_overhead());
  rt->states = rt_new_context(count * ggml_tensor_overhead());
  rt->first_states = (void **) calloc(count, sizeof(void *));
  if (!rt->first_states) return rt_fail("out of memory");
  for (const struct rt_tensor * entry = list; entry->name; ++entry) {
    struct ggml_context * ctx = entry->role == RT_WEIGHT ? rt->weights : rt->states;
    *rt_member(w, entry) = ggml_set_name(ggml_new_tensor(ctx, entry->type, 4, entry->ne), entry->name);
  }
  if (ggml_get_first_tensor(rt->weights)) {
    rt->weight_memory = ggml_backend_alloc_ctx_tensors(rt->weights, rt->backends[0]);
    if (!rt->weight_memory) return rt_fail("out of memory: %s cannot hold the weights", ggml_backend_name(rt->backends[0]));
    ggml_backend_buffer_set_usage(rt->weight_memory, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  }
  if (ggml_get_first_tensor(rt->states)) {
    rt->state_memory = ggml_backend_alloc_ctx_tensors(rt->states, rt->backends[0]);
    if (!rt->state_memory) return rt_fail("out of memory: %s cannot hold the state", ggml_backend_name(rt->backends[0]));
  }
  return true;
}

struct rt_file {
  const char * path;
  FILE * stream;
  struct gguf_context * header;
  struct ggml_context * tensors;
};

// The bytes that the file has for `wanted`, which the caller frees. Null on an error.
static inline void * rt_read(const struct rt_file * file, const struct ggml_tensor * wanted) {
  const int64_t id = gguf_find_tensor(file->header, wanted->name);
  const struct ggml_tensor * found = id < 0 ? NULL : ggml_get_tensor(file->tensors, wanted->name);
  if (!found) {
    rt_fail("%s: it has no tensor \"%s\", so it is for another model", file->path, wanted->name);
    return NULL;
  }
  if (found->type != wanted->type || !ggml_are_same_shape(found, wanted)) {
    const int64_t * a = found->ne, * b = wanted->ne;
    rt_fail("%s: \"%s\" is %s ne=[%lld, %lld, %lld, %lld], but this code is for %s ne=[%lld, %lld, %lld, %lld]",
            file->path, wanted->name, ggml_type_name(found->type), (long long) a[0], (long long) a[1], (long long) a[2],
            (long long) a[3], ggml_type_name(wanted->type), (long long) b[0], (long long) b[1], (long long) b[2],
            (long long) b[3]);
    return NULL;
  }
  const size_t offset = gguf_get_data_offset(file->header) + gguf_get_tensor_offset(file->header, id);
  void * bytes = malloc(ggml_nbytes(wanted));
  if (bytes && rt_seek(file->stream, offset) == 0 && fread(bytes, ggml_nbytes(wanted), 1, file->stream) == 1) return bytes;
  rt_fail(bytes ? "%s: it ends before the data of \"%s\"" : "%s: out of memory for \"%s\"", file->path, wanted->name);
  free(bytes);
  return NULL;
}

static inline bool rt_read_all(struct rt_model * rt, const struct rt_file * file, struct weights * w,
                               const struct rt_tensor * list) {
  for (const struct rt_tensor * entry = list; entry->name; ++entry) {
    struct ggml_tensor * tensor = *rt_member(w, entry);
    void * bytes = entry->role == RT_STATE ? NULL : rt_read(file, tensor);
    if (entry->role != RT_STATE && !bytes) return false;
    if (entry->role == RT_WEIGHT) {
      ggml_backend_tensor_set(tensor, bytes, 0, ggml_nbytes(tensor));
      free(bytes);
    } else {
      rt->first_states[rt->n_states++] = bytes;
    }
  }
  return true;
}

static inline struct ggml_tensor * rt_state(const struct rt_model * rt, int index) {
  struct ggml_tensor * state = index < 0 ? NULL : ggml_get_first_tensor(rt->states);
  for (; state && index > 0; --index) state = ggml_get_next_tensor(rt->states, state);
  return state;
}

static inline void rt_reset(struct rt_model * rt) {
  if (rt->state_memory) ggml_backend_buffer_clear(rt->state_memory, 0);
  for (int i = 0; i < rt->n_states; ++i) {
    if (rt->first_states[i]) ggml_backend_tensor_set(rt_state(rt, i), rt->first_states[i], 0, ggml_nbytes(rt_state(rt, i)));
  }
}

// `rt` starts as zeros, and needs rt_free even if this fails.
static inline bool rt_load(struct rt_model * rt, struct weights * w, const struct rt_tensor * list, const char * path,
                           const char * device, int threads) {
  struct rt_file file = {path, ggml_fopen(path, "rb"), NULL, NULL};
  if (!file.stream) return rt_fail("%s: it cannot be opened", path);
  const struct gguf_init_params parameters = {.no_alloc = true, .ctx = &file.tensors};
  file.header = gguf_init_from_file(path, parameters);
  bool ok = file.header || rt_fail("%s: it is not a GGUF file, or it is damaged", path);
  ok = ok && rt_start_backends(rt, device, threads) && rt_allocate(rt, w, list) && rt_read_all(rt, &file, w, list);
  if (ok) rt_reset(rt);
  if (file.header) {
    gguf_free(file.header);
    ggml_free(file.tensors);
  }
  fclose(file.stream);
  return ok;
}

static inline void rt_free(struct rt_model * rt) {
  if (rt->scheduler) ggml_backend_sched_free(rt->scheduler);
  ggml_free(rt->graph.ctx);
  ggml_backend_buffer_free(rt->weight_memory);
  ggml_backend_buffer_free(rt->state_memory);
  ggml_free(rt->weights);
  ggml_free(rt->states);
  for (int i = 0; i < rt->n_states; ++i) free(rt->first_states[i]);
  free(rt->first_states);
  for (int i = 0; i < rt->n_backends; ++i) ggml_backend_free(rt->backends[i]);
}

// Running.

static inline bool rt_check_size(const char * name, int64_t size, int64_t least, int64_t most, int64_t multiple) {
  if (size < least || size > most)
    return rt_fail("%s is %lld, but must be from %lld to %lld", name, (long long) size, (long long) least, (long long) most);
  return size % multiple == 0 || rt_fail("%s is %lld, but must be a multiple of %lld", name, (long long) size, (long long) multiple);
}

static inline bool rt_check_given(const char * name, const void * input) {
  return input || rt_fail("%s is null", name);
}

static inline bool rt_check_range(const char * name, const int32_t * values, int64_t count, int64_t least, int64_t most,
                                  const char * reason) {
  for (int64_t i = 0; i < count; ++i) {
    if (values[i] >= least && values[i] <= most) continue;
    return rt_fail("%s %s %d, but must be from %lld to %lld, for %s", name, count == 1 ? "is" : "holds", (int) values[i],
                   (long long) least, (long long) most, reason);
  }
  return true;
}

static inline void rt_build(struct rt_model * rt, rt_builder * builder, const struct weights * w) {
  ggml_backend_sched_reset(rt->scheduler);
  ggml_free(rt->graph.ctx);
  memset(&rt->graph, 0, sizeof rt->graph);
  rt->graph.ctx = rt_new_context(RT_MAX_TENSORS * ggml_tensor_overhead() + ggml_graph_overhead_custom(RT_MAX_TENSORS, false));
  rt->graph.nodes = ggml_new_graph_custom(rt->graph.ctx, RT_MAX_TENSORS, false);
  builder(rt->graph.ctx, &rt->graph, w, rt->sizes);
}

static inline bool rt_prepare(struct rt_model * rt, rt_builder * builder, const struct weights * w, const int64_t * sizes,
                              int n_sizes) {
  bool is_ready = builder == rt->builder;
  for (int i = 0; i < n_sizes; ++i) {
    is_ready = is_ready && rt->sizes[i] == sizes[i];
    rt->sizes[i] = sizes[i];
  }
  if (is_ready) return true;
  rt->builder = NULL;
  // Without a new plan, ggml would reuse that of any other graph with as many nodes. Planning changes a graph.
  rt_build(rt, builder, w);
  if (!ggml_backend_sched_reserve(rt->scheduler, rt->graph.nodes)) return rt_fail("out of memory at these sizes");
  rt_build(rt, builder, w);
  if (!ggml_backend_sched_alloc_graph(rt->scheduler, rt->graph.nodes)) return rt_fail("out of memory at these sizes");
  rt->builder = builder;
  return true;
}

// Copies an input from the caller's memory, or an output to it.
static inline bool rt_transfer(struct ggml_tensor * tensor, enum rt_type type, const void * from, void * to) {
  if (!tensor->buffer || (!from && !to)) return true;  // nothing reads it
  const size_t bytes = ggml_nbytes(tensor), count = (size_t) ggml_nelements(tensor);
  if (type == RT_F32 || type == RT_I32) {
    from ? ggml_backend_tensor_set(tensor, from, 0, bytes) : ggml_backend_tensor_get(tensor, to, 0, bytes);
    return true;
  }
  float * wide = (float *) malloc(bytes);
  if (!wide) return rt_fail("out of memory");
  for (size_t i = 0; from && i < count; ++i) wide[i] = type == RT_BOOL ? ((const bool *) from)[i] : ((const uint8_t *) from)[i];
  from ? ggml_backend_tensor_set(tensor, wide, 0, bytes) : ggml_backend_tensor_get(tensor, wide, 0, bytes);
  for (size_t i = 0; to && i < count; ++i) ((bool *) to)[i] = wide[i] != 0;
  free(wide);
  return true;
}

static inline bool rt_run(struct rt_model * rt, const void * const * inputs, void * const * outputs) {
  const struct rt_graph * graph = &rt->graph;
  for (int i = 0; i < graph->n_inputs; ++i) {
    if (!rt_transfer(graph->inputs[i].tensor, graph->inputs[i].type, inputs[i], NULL)) return false;
  }
  const enum ggml_status status = ggml_backend_sched_graph_compute(rt->scheduler, graph->nodes);
  if (status != GGML_STATUS_SUCCESS) return rt_fail("%s", ggml_status_to_string(status));
  for (int i = 0; i < graph->n_counts; ++i) {
    float count = 0;
    ggml_backend_tensor_get(graph->counts[i].tensor, &count, 0, sizeof count);
    if (count != 0) return rt_fail("%s", graph->counts[i].message);
  }
  for (int i = 0; i < graph->n_outputs; ++i) {
    if (!rt_transfer(graph->outputs[i].tensor, graph->outputs[i].type, NULL, outputs[i])) return false;
  }
  for (int i = 0; i < graph->n_updates; ++i) ggml_backend_tensor_copy(graph->updates[i].next, graph->updates[i].state);
  return true;
}

static inline size_t rt_compute_bytes(const struct rt_model * rt) {
  size_t bytes = 0;
  for (int i = 0; i < rt->n_backends; ++i) bytes += ggml_backend_sched_get_buffer_size(rt->scheduler, rt->backends[i]);
  return bytes;
}
)C";

}  // namespace einloom::exporting
