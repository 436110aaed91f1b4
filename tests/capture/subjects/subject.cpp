// subject SCENARIO [CAPTURE]: small ggml programs, which print what they compute.
#include <fcntl.h>
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#ifdef RECORDS_FROM_INSIDE
#include <einloom/capture.h>
using einloom::capture::Group;
using einloom::capture::next_compute;
#else
namespace {
struct Group {
  explicit Group(const char*) {}
};
void next_compute(const ggml_cgraph*, const std::string&) {}
}  // namespace
#endif

namespace {

std::string capture_path;

void fill(ggml_tensor* tensor, float first, float step = 1) {
  std::vector<float> values(ggml_nelements(tensor));
  for (size_t i = 0; i < values.size(); ++i) values[i] = first + step * static_cast<float>(i);
  ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
}

void print(const ggml_tensor* tensor) {
  std::printf("%s:", tensor->name);
  for (int i = 0; i < 4; ++i) std::printf(" %g", static_cast<const float*>(tensor->data)[i]);
  std::printf("\n");
}

/// Computes -2 (x + w), in memory that the allocator reuses from node to node.
struct Model {
  explicit Model(int64_t width = 4) : width(width) {
    ggml_backend_cpu_set_n_threads(backend, 3);
    w = ggml_set_name(ggml_new_tensor_1d(weights, GGML_TYPE_F32, width), "w");
    buffer = ggml_backend_alloc_ctx_tensors(weights, backend);
    ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    fill(w, 10, 10);
    build();
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() {
    ggml_gallocr_free(allocator);
    ggml_backend_buffer_free(buffer);
    ggml_free(context);
    ggml_free(weights);
    ggml_backend_free(backend);
  }

  void build() {
    x = ggml_set_name(ggml_new_tensor_1d(context, GGML_TYPE_F32, width), "x");
    ggml_set_input(x);
    const Group block("block");
    ggml_tensor* sum = ggml_add(context, x, w);  // site: add
    ggml_set_name(sum, "sum-3");
    {
      const Group inner("inner");
      y = ggml_scale(context, sum, 2);  // site: scale
    }
    end_with(ggml_set_name(ggml_neg(context, y), "out-3"));  // site: neg
  }

  void end_with(ggml_tensor* result) {
    y = result;
    graph = ggml_new_graph_custom(context, 32, false);
    ggml_build_forward_expand(graph, y);
    next_compute(graph, capture_path);
  }

  void allocate(float first = 1) {
    ggml_gallocr_alloc_graph(allocator, graph);
    fill(x, first);
  }

  void run() {
    ggml_backend_graph_compute(backend, graph);
    print(y);
  }

  ggml_backend_sched_t schedule() {
    ggml_backend_sched_t scheduler = ggml_backend_sched_new(&backend, nullptr, 1, 64, false, false);
    ggml_backend_sched_alloc_graph(scheduler, graph);
    fill(x, 1);
    return scheduler;
  }

  int64_t width;
  ggml_backend_t backend = ggml_backend_cpu_init();
  ggml_context* weights = ggml_init({4096, nullptr, true});
  ggml_context* context = ggml_init({65536, nullptr, true});
  ggml_gallocr_t allocator = ggml_gallocr_new(ggml_backend_cpu_buffer_type());
  ggml_backend_buffer_t buffer;
  ggml_tensor *w, *x, *y;
  ggml_cgraph* graph;
};

void each_entry() {
  for (int entry = 0; entry < 7; ++entry) {
    Model model;
    ggml_backend_sched_t scheduler = entry < 2 ? model.schedule() : nullptr;
    if (scheduler == nullptr) model.allocate();
    next_compute(model.graph, capture_path + std::to_string(entry));
    ggml_cplan plan = ggml_graph_plan(model.graph, 3, nullptr);
    ggml_backend_graph_plan_t planned = ggml_backend_graph_plan_create(model.backend, model.graph);
    ggml_context* one_buffer =
        ggml_init({ggml_tensor_overhead() / 8 + plan.work_size, nullptr, false});
    if (entry == 0) ggml_backend_sched_graph_compute(scheduler, model.graph);
    if (entry == 1) ggml_backend_sched_graph_compute_async(scheduler, model.graph);
    if (entry == 2) ggml_backend_graph_compute(model.backend, model.graph);
    if (entry == 3) ggml_backend_graph_compute_async(model.backend, model.graph);
    if (entry == 4) ggml_backend_graph_plan_compute(model.backend, planned);
    if (entry == 5) ggml_graph_compute(model.graph, &plan);
    if (entry == 6) ggml_graph_compute_with_ctx(one_buffer, model.graph, 3);
    print(model.y);
    ggml_free(one_buffer);
    ggml_backend_graph_plan_free(model.backend, planned);
    ggml_backend_sched_free(scheduler);
  }
}

void once() {
  Model model;
  model.allocate();
  model.run();
}

void computed_unseen() {
  Model model;
  model.allocate();
  (ggml_backend_graph_compute)(model.backend, model.graph);
}

bool watch_sums(ggml_tensor* node, bool is_question, void* label) {
  if (is_question) return node->op == GGML_OP_ADD;
  std::printf("%s saw ", static_cast<const char*>(label));
  print(node);
  return true;
}

void callbacks() {
  char labels[][2] = {"a", "b"};
  Model models[3];
  ggml_backend_sched_t schedulers[] = {models[0].schedule(), models[1].schedule()};
  ggml_backend_sched_set_eval_callback(schedulers[0], watch_sums, labels[0]);
  // As in a file without einloom's header: no macro sees it.
  (ggml_backend_sched_set_eval_callback)(schedulers[1], watch_sums, labels[1]);
  for (int i = 0; i < 4; ++i) {
    fill(models[i % 2].x, 1);
    ggml_backend_sched_graph_compute(schedulers[i % 2], models[i % 2].graph);
  }
  for (ggml_backend_sched_t scheduler : schedulers) ggml_backend_sched_free(scheduler);
  ggml_backend_sched_t third = models[2].schedule();  // perhaps at an old address
  ggml_backend_sched_graph_compute(third, models[2].graph);
  ggml_backend_sched_free(third);
}

void throwing() {
  Model model;
  ggml_backend_sched_t scheduler = model.schedule();
  const auto refuse = [](ggml_tensor* node, bool, void*) {
    if (node->op == GGML_OP_SCALE) throw std::runtime_error("refused");
    return false;
  };
  ggml_backend_sched_set_eval_callback(scheduler, refuse, nullptr);
  try {
    ggml_backend_sched_graph_compute(scheduler, model.graph);
  } catch (const std::runtime_error& error) {
    std::printf("caught %s\n", error.what());
  }
  once();
  ggml_backend_sched_free(scheduler);
}

/// One graph object, whose input and parameter change. The fourth run overflows.
void reuse() {
  Model model;
  model.allocate();
  for (int run = 0; run < 6; ++run) {
    *reinterpret_cast<float*>(ggml_graph_node(model.graph, 1)->op_params) = 2.0F + run;
    fill(model.x, run == 3 ? 3e38F : run, run == 3 ? 0 : 1);
    model.run();
  }
}

void masked() {
  Model model;
  ggml_tensor* square = ggml_reshape_2d(model.context, model.y, 2, 2);
  ggml_tensor* mask = ggml_fill(model.context, square, -INFINITY);
  mask = ggml_tri(model.context, mask, GGML_TRI_TYPE_UPPER);
  model.end_with(ggml_soft_max(model.context, ggml_add(model.context, square, mask)));
  model.allocate();
  model.run();
}

void after_reset() {
  Model model;
  ggml_reset(model.context);
  model.x = ggml_new_tensor_1d(model.context, GGML_TYPE_F32, 4);
  // At the address of the old sum, and like it, but made where no macro sees it.
  ggml_tensor* unseen = (ggml_add)(model.context, model.x, model.w);
  ggml_tensor* kernel = ggml_new_tensor_3d(model.context, GGML_TYPE_F16, 1, 1, 1);
  ggml_tensor* gated = ggml_swiglu_split(model.context, unseen, unseen);  // site: glu
  model.end_with(ggml_conv_1d(model.context, kernel, gated, 1, 0, 1));    // site: conv
  model.allocate();
  ggml_set_zero(kernel);
  model.run();
}

/// Takes more arguments than there are registers, of both kinds.
void many_arguments() {
  Model model;
  ggml_tensor* position = ggml_new_tensor_1d(model.context, GGML_TYPE_I32, 1);
  ggml_tensor* turned = ggml_rope_ext(model.context, model.y, position, nullptr, 4, 2, 64, 100,
                                      0.5F, 0.25F, 1.5F, 32, 1);
  model.end_with(ggml_pad_ext(model.context, turned, 1, 2, 0, 4, 0, 6, 0, 8));
  ggml_set_input(position);
  model.allocate();
  *static_cast<int*>(position->data) = 5;
  model.run();
}

void through_a_helper() {
  Model model;
  const auto helper = [&](ggml_tensor* x) { return ggml_sqr(model.context, x); };
  ggml_tensor* x = model.y;
  for (int layer = 0; layer < 2; ++layer) {
    x = helper(x);
    x = helper(x);
  }
  model.end_with(x);
  model.allocate();
  model.run();
}

void repacked() {
  Model model;
  std::swap(static_cast<float*>(model.w->data)[0], static_cast<float*>(model.w->data)[3]);
  model.allocate();
  model.run();
  fill(model.w, 5);
  model.allocate();
  model.run();
}

// The weights come from a mapped file, which is unmapped or overwritten before they are used.
void repacked_from_file() {
  Model model;
  const float stored[] = {0, 1, 2, 3, 4};
  const int file = memfd_create("weights", 0);
  if (write(file, stored, sizeof stored) != sizeof stored) std::abort();
  const auto map = [&](int descriptor, int access) {
    return static_cast<float*>(mmap(nullptr, sizeof stored, access, MAP_SHARED, descriptor, 0));
  };
  float* values = map(open(("/proc/self/fd/" + std::to_string(file)).c_str(), O_RDONLY), PROT_READ);
  ggml_backend_tensor_set(model.w, values + 1, 0, 4 * sizeof(float));
  munmap(values, sizeof stored);
  model.allocate();
  model.run();

  ggml_backend_tensor_set(model.w, stored, sizeof(float), sizeof(float));
  model.allocate();
  model.run();

  values = map(file, PROT_READ | PROT_WRITE);
  ggml_backend_tensor_set(model.w, values, 0, 4 * sizeof(float));
  values[0] = 9;
  model.allocate();
  model.run();

  const float* unwritable =
      map(open(("/proc/self/fd/" + std::to_string(file)).c_str(), O_RDONLY), PROT_READ);
  ggml_backend_tensor_set(model.w, unwritable, 0, 4 * sizeof(float));
  values[0] = 7;
  model.allocate();
  model.run();
}

void repacked_unseen() {
  Model model;
  model.w->data = static_cast<float*>(model.w->data) + 4;  // inside the buffer's padding
  model.allocate();
  ggml_backend_graph_compute(model.backend, model.graph);
}

void crash() {
  once();
  Model model;
  const auto die = [](ggml_tensor*, const ggml_tensor*, int, int, void*) { std::raise(SIGKILL); };
  model.end_with(ggml_set_name(ggml_map_custom1(model.context, model.y, die, 1, nullptr), "bomb"));
  model.allocate();
  std::fflush(stdout);
  model.run();
}

void threads() {
  std::vector<std::thread> workers(4);
  for (size_t worker = 0; worker < workers.size(); ++worker) {
    workers[worker] = std::thread([worker] {
      Model model;
      ggml_backend_cpu_set_n_threads(model.backend, 1);
      for (int run = 0; run < 5; ++run) {
        model.allocate(static_cast<float>(100 * worker + run));
        ggml_backend_graph_compute(model.backend, model.graph);
      }
    });
  }
  for (std::thread& worker : workers) worker.join();
}

void forked() {
  Model model;
  ggml_backend_cpu_set_n_threads(model.backend, 1);
  model.allocate();
  ggml_backend_graph_compute(model.backend, model.graph);
  const pid_t child = fork();
  for (int run = 0; run < 5; ++run) {
    model.allocate(static_cast<float>(child == 0 ? run : 100 + run));
    ggml_backend_graph_compute(model.backend, model.graph);
  }
  if (child == 0) _exit(0);
  waitpid(child, nullptr, 0);
}

/// Twelve graphs, each of about a megabyte that hardly compresses.
void large(int signal_for_parent) {
  Model model(65536);
  model.allocate();
  for (int run = 0; run < 12; ++run) {
    for (int i = 0; i < model.width; ++i)
      static_cast<float*>(model.x->data)[i] = 1e6F * std::sin(static_cast<float>(i + run * 65536));
    ggml_backend_graph_compute(model.backend, model.graph);
    if (run == 8 && signal_for_parent != 0) kill(getppid(), signal_for_parent);
  }
  std::printf("finished\n");
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> scenarios = {
      {"each-entry", each_entry},
      {"once", once},
      {"computed-unseen", computed_unseen},
      {"callbacks", callbacks},
      {"throwing", throwing},
      {"reuse", reuse},
      {"masked", masked},
      {"after-reset", after_reset},
      {"many-arguments", many_arguments},
      {"through-a-helper", through_a_helper},
      {"repacked", repacked},
      {"repacked-from-file", repacked_from_file},
      {"repacked-unseen", repacked_unseen},
      {"crash", crash},
      {"threads", threads},
      {"forked", forked},
      {"large", [] { large(0); }},
      {"kill-recorder", [] { large(SIGKILL); }},
  };
  if (argc > 2) capture_path = argv[2];
  scenarios.at(argv[1])();
}
