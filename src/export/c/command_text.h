// The command of an export, apart from its calls of the model's functions. Fields are as @name@.
#pragma once

#include <string_view>

namespace einloom::exporting {

inline constexpr std::string_view command_text = R"C(
// Runs the functions of @name@.h on NumPy files.
#include <ggml-backend.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

@include_header@

static const char rt_usage[] =
    "usage: @name@-run [OPTION]... STEP...\n"
    "The steps run in order, on one state. Each file is an npy: the inputs, then the outputs.\n"
@usage@    "  --reset              puts the state back to its first values\n"
    "  --save-state PREFIX  writes each state to PREFIX0.npy, PREFIX1.npy and so on\n"
    "Options:\n"
    "  --model FILE     by default, @name@.gguf\n"
    "  --device NAME    as CPU or Vulkan0. By default the first GPU, or else the CPU\n"
    "  --threads N\n"
    "  --repeat N       calls each function N times, and prints the median time\n"
    "  --backends DIR   where ggml's backends are, if they are plug-ins\n";

static _Noreturn void rt_stop(const char * format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("@name@-run: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(2);
}

static void * rt_zeros(size_t count, size_t size) {
  void * memory = calloc(count + 1, size);
  if (!memory) rt_stop("out of memory");
  return memory;
}

// NumPy files.

#define RT_MAX_RANK 64

enum rt_type { RT_F32, RT_I32, RT_BOOL, RT_U8 };

struct rt_array {
  enum rt_type type;
  int rank;
  int64_t shape[RT_MAX_RANK];
  size_t count;
  void * data;
};

static size_t rt_width(enum rt_type type) { return type == RT_F32 || type == RT_I32 ? 4 : 1; }

static struct rt_array rt_new_array(enum rt_type type, int rank, const int64_t * shape) {
  struct rt_array array = {type, rank, {0}, 1, NULL};
  for (int i = 0; i < rank; ++i) {
    array.shape[i] = shape[i] < 0 ? 0 : shape[i];
    if ((double) array.count * (double) array.shape[i] > 1e12) rt_stop("an array is too large");
    array.count *= (size_t) array.shape[i];
  }
  array.data = rt_zeros(array.count, rt_width(type));
  return array;
}

static void rt_free_array(struct rt_array * array) { free(array->data); }

// The text after a key of the header.
static const char * rt_field(const char * path, const char * header, const char * key) {
  const char * place = strstr(header, key);
  if (!place) rt_stop("%s: its header has no %s", path, key);
  place += strlen(key);
  return place + strspn(place, ": ");
}

static double rt_read_number(const char * path, FILE * file, char kind, int width) {
  union { ggml_fp16_t f2; float f4; double f8; int8_t i1; int16_t i2; int32_t i4; int64_t i8; uint64_t u8; } n = {.u8 = 0};
  if (fread(&n, (size_t) width, 1, file) != 1) rt_stop("%s: it ends before its last element", path);
  if (kind == 'f') return width == 2 ? ggml_fp16_to_fp32(n.f2) : width == 4 ? n.f4 : n.f8;
  if (kind == 'i') return (double) (width == 1 ? n.i1 : width == 2 ? n.i2 : width == 4 ? n.i4 : n.i8);
  return (double) n.u8;
}

// Any type of number will do, if `type` holds its values.
static inline struct rt_array rt_read_npy(const char * path, enum rt_type type, int rank) {
  static char header[1 << 16];
  FILE * file = ggml_fopen(path, "rb");
  if (!file) rt_stop("%s: it cannot be opened", path);
  if (fread(header, 8, 1, file) != 1 || memcmp(header, "\x93NUMPY", 6) != 0) rt_stop("%s: it is not an npy file", path);
  const size_t length = (size_t) rt_read_number(path, file, 'u', header[6] == 1 ? 2 : 4);
  if (length >= sizeof header || fread(header, length, 1, file) != 1) rt_stop("%s: its header is damaged", path);
  header[length] = 0;

  char kind = 0, digit = 0;
  const bool is_plain = sscanf(rt_field(path, header, "'descr'"), "'%*1[<|]%c%c", &kind, &digit) == 2;
  if (!is_plain || !strchr("fiub", kind) || !strchr(kind == 'f' ? "248" : "1248", digit) ||
      rt_field(path, header, "'descr'")[4] != '\'')
    rt_stop("%s: its elements are not little-endian floats, integers or bools", path);
  const bool is_transposed = *rt_field(path, header, "'fortran_order'") == 'T';
  int64_t shape[RT_MAX_RANK];
  int found = 0;
  for (const char * next = rt_field(path, header, "'shape'"); found < RT_MAX_RANK; ++found) {
    next += strspn(next, "(, ");
    if (*next < '0' || *next > '9') break;
    shape[found] = strtoll(next, NULL, 10);
    next += strspn(next, "0123456789L");
  }
  if (rank == 0 && found == 1 && shape[0] == 1) found = 0;
  if (found != rank) rt_stop("%s: it has %d axes, but needs %d", path, found, rank);

  struct rt_array array = rt_new_array(type, rank, shape);
  const double least = type == RT_I32 ? INT32_MIN : 0, most = type == RT_I32 ? INT32_MAX : type == RT_U8 ? 255 : 1;
  for (size_t i = 0; i < array.count; ++i) {
    size_t place = is_transposed ? 0 : i, left = i;
    for (int axis = 0; is_transposed && axis < rank; left /= (size_t) shape[axis++])
      place = place * (size_t) shape[axis] + left % (size_t) shape[axis];
    const double number = rt_read_number(path, file, kind, digit - '0');
    if (type != RT_F32 && !(number >= least && number <= most && number == floor(number)))
      rt_stop("%s: it holds %g, but needs whole numbers from %.0f to %.0f", path, number, least, most);
    if (type == RT_F32) ((float *) array.data)[place] = (float) number;
    else if (type == RT_I32) ((int32_t *) array.data)[place] = (int32_t) number;
    else ((uint8_t *) array.data)[place] = (uint8_t) number;
  }
  fclose(file);
  return array;
}

static inline void rt_require_shape(const char * path, const struct rt_array * array, const int64_t * shape) {
  for (int i = 0; i < array->rank; ++i) {
    if (array->shape[i] != shape[i])
      rt_stop("%s: its axis %d has size %lld, but needs %lld", path, i, (long long) array->shape[i], (long long) shape[i]);
  }
}

// The header's spacing tells this command's files from NumPy's, which it never replaces.
static const char rt_header_start[] = "{'descr':'";

static void rt_require_replaceable(const char * path) {
  char start[32] = {0};
  FILE * file = ggml_fopen(path, "rb");
  if (!file) return;
  const size_t size = fread(start, 1, sizeof start, file);
  fclose(file);
  if (size > 0 && (memcmp(start, "\x93NUMPY", 6) != 0 || memcmp(start + 10, rt_header_start, sizeof rt_header_start - 1) != 0))
    rt_stop("%s: it exists and is not an output of this command, so it would be lost. Choose another name, or remove it", path);
}

static void rt_write_npy(const char * path, const struct rt_array * array) {
  char header[32 * RT_MAX_RANK];
  int length = sprintf(header, "%s%s','fortran_order':False,'shape':(", rt_header_start,
                       array->type == RT_F32 ? "<f4" : array->type == RT_I32 ? "<i4" : "|b1");
  for (int i = 0; i < array->rank; ++i) length += sprintf(header + length, "%lld,", (long long) array->shape[i]);
  length += sprintf(header + length, ")}");
  const int padded = (length + 10) / 64 * 64 + 54;
  rt_require_replaceable(path);
  FILE * file = ggml_fopen(path, "wb");
  if (!file || fprintf(file, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, padded % 256, padded / 256, padded - 1, header) < 0 ||
      fwrite(array->data, rt_width(array->type), array->count, file) != array->count || fclose(file) != 0)
    rt_stop("%s: it cannot be written", path);
}

static void rt_save_state(struct @name@_model * model, const char * prefix) {
  char * path = (char *) rt_zeros(strlen(prefix) + 32, 1);
  const struct ggml_tensor * state;
  for (int i = 0; (state = @name@_state(model, i)); ++i) {
    const int64_t shape[] = {state->ne[3], state->ne[2], state->ne[1], state->ne[0]};
    struct rt_array array = rt_new_array(state->type == GGML_TYPE_I32 ? RT_I32 : RT_F32, 4, shape);
    void * bytes = rt_zeros(ggml_nbytes(state), 1);
    ggml_backend_tensor_get(state, bytes, 0, ggml_nbytes(state));
    if (ggml_element_size(state) == 4) memcpy(array.data, bytes, ggml_nbytes(state));
    else ggml_get_type_traits(state->type)->to_float(bytes, (float *) array.data, (int64_t) array.count);
    sprintf(path, "%s%d.npy", prefix, i);
    rt_write_npy(path, &array);
    free(bytes);
    rt_free_array(&array);
  }
  free(path);
}

// Calls.

static int rt_repeats = 1, rt_round;
static int64_t * rt_times;

static int rt_compare(const void * a, const void * b) {
  return (*(const int64_t *) a > *(const int64_t *) b) - (*(const int64_t *) a < *(const int64_t *) b);
}

#define RT_CALL(call)                                       \
  for (rt_round = 0; rt_round < rt_repeats; ++rt_round) {   \
    rt_times[rt_round] = -ggml_time_us();                   \
    if (!(call)) rt_stop("%s", @name@_error());             \
    rt_times[rt_round] += ggml_time_us();                   \
  }

@calls@static const struct {
  const char * name;
  int files;
  void (*call)(struct @name@_model * model, char ** files);
} rt_functions[] = {
@table@};

// Runs the step at `words`, or only checks it if there is no model. Returns the next.
static char ** rt_step(struct @name@_model * model, char ** words, char ** end) {
  if (strcmp(*words, "--reset") == 0) {
    if (model) @name@_reset(model);
    return words + 1;
  }
  if (strcmp(*words, "--save-state") == 0 && words + 1 < end) {
    if (model) rt_save_state(model, words[1]);
    return words + 2;
  }
  for (size_t i = 0; i < sizeof rt_functions / sizeof *rt_functions; ++i) {
    if (strcmp(*words, rt_functions[i].name) != 0) continue;
    if (end - words <= rt_functions[i].files) rt_stop("%s takes %d files\n%s", *words, rt_functions[i].files, rt_usage);
    if (model) rt_functions[i].call(model, words + 1);
    if (model && rt_repeats > 1) {
      qsort(rt_times, (size_t) rt_repeats, sizeof *rt_times, rt_compare);
      printf("%s: %.3f ms, %zu bytes for intermediate results\n", *words, (double) rt_times[rt_repeats / 2] / 1000,
             @name@_compute_bytes(model));
    }
    return words + 1 + rt_functions[i].files;
  }
  rt_stop("\"%s\" is no step, or lacks its value\n%s", *words, rt_usage);
}

static int rt_count(char ** option) {
  char * end;
  const long count = strtol(option[1], &end, 10);
  if (*end || count < 1 || count > 1000000) rt_stop("%s is \"%s\", but must be from 1 to 1000000", option[0], option[1]);
  return (int) count;
}

static void rt_log(enum ggml_log_level level, const char * text, void * unused) {
  (void) unused;
  if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

int main(int argc, char ** argv) {
  char ** words = argv + 1, ** end = argv + argc;
  if (argc > 1 && (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)) return fputs(rt_usage, stdout) < 0;
  ggml_log_set(rt_log, NULL);
  ggml_time_init();
  const char * path = "@name@.gguf";
  struct @name@_options options = {NULL, 0};
  for (; words + 1 < end; words += 2) {
    if (strcmp(*words, "--model") == 0) path = words[1];
    else if (strcmp(*words, "--device") == 0) options.device = words[1];
    else if (strcmp(*words, "--threads") == 0) options.threads = rt_count(words);
    else if (strcmp(*words, "--repeat") == 0) rt_repeats = rt_count(words);
    else if (strcmp(*words, "--backends") != 0) break;
    else if (ggml_backend_reg_count() == 0) ggml_backend_load_all_from_path(words[1]);
  }
  if (words == end) rt_stop("there is no step\n%s", rt_usage);
  for (char ** next = words; next < end;) next = rt_step(NULL, next, end);

  struct @name@_model * model = @name@_load(path, &options);
  if (!model) rt_stop("%s", @name@_error());
  rt_times = (int64_t *) rt_zeros((size_t) rt_repeats, sizeof *rt_times);
  while (words < end) words = rt_step(model, words, end);
  free(rt_times);
  @name@_free(model);
  return 0;
}
)C";

}  // namespace einloom::exporting
