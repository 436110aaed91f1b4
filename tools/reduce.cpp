// einloom reduce FILE -o DIR [--device D] [--graphs RANGE] [--node N] [--json]
#include "inspect/reduce/reduce.h"

#include <fmt/format.h>

#include "checking.h"
#include "model_option.h"
#include "print_json.h"

namespace einloom::tools {
namespace {

struct ReduceArguments {
  std::string path;
  inspect::ReduceOptions options;
  bool json = false;
};

Json extent_json(const inspect::Extent& extent) {
  return {{"nodes", extent.nodes}, {"input_bytes", extent.input_bytes}};
}

Json reduction_json(const inspect::Reduction& reduction) {
  const bool found = reduction.finding.has_value();
  return {{"finding", found ? finding_json(*reduction.finding) : Json()},
          {"reduced", found ? finding_json(reduction.reduced) : Json()},
          {"confirmed", found && reduction.obstacle.empty()},
          {"obstacle", reduction.obstacle},
          {"before", extent_json(reduction.before)},
          {"after", extent_json(reduction.after)},
          {"files", reduction.files}};
}

inspect::Reduction reduced(const ReduceArguments& arguments) {
  ProgressLine line;
  inspect::ReduceOptions options = arguments.options;
  options.check.on_progress = [&](const inspect::Progress& at) { line.show(at); };
  return inspect::reduce(arguments.path, options);
}

void run(const ReduceArguments& arguments) {
  const inspect::Reduction reduction = reduced(arguments);
  if (arguments.json) {
    print_json(reduction_json(reduction));
  } else {
    fmt::print("{}", to_text(reduction));
  }
  if (reduction.exit_status != 0) throw CLI::RuntimeError(reduction.exit_status);
}

}  // namespace

void add_reduce(CLI::App& app) {
  const auto arguments = std::make_shared<ReduceArguments>();
  CLI::App* verb =
      app.add_subcommand("reduce", "Shrink a wrong op to a reproducer that needs only ggml");
  verb->add_option("FILE", arguments->path, "The capture")->required();
  add_model_option(*verb);
  verb->add_option("-o,--output", arguments->options.folder,
                   "The folder for repro.cpp, repro.einloom and summary.md")
      ->required();
  add_check_options(*verb, arguments->options.check);
  verb->add_option("--node", arguments->options.node,
                   "Reduce this node instead of the first wrong one")
      ->check(CLI::NonNegativeNumber);
  verb->add_flag("--json", arguments->json, "Print one JSON object");
  add_epilogue(*verb,
               {.example = "run.einloom -o repro",
                .exit_status = "0 no node is wrong, 1 one is and its files are written, 2 bad "
                               "usage or input, 3 none is wrong but some could not be checked",
                .page = "debugging.md"});
  verb->callback([arguments] { run(*arguments); });
}

}  // namespace einloom::tools
