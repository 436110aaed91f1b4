// einloom record
#include <fmt/format.h>
#include <unistd.h>

#include "base/error.h"
#include "base/module.h"
#include "capture/collector/launch.h"
#include "capture/ranges.h"
#include "command.h"
#include "selection_option.h"

namespace einloom::tools {
namespace {

struct RecordOptions {
  capture::CollectorOptions collector;
  std::string graphs;
  bool collects = false;
};

void tell_contents(const capture::Collected& collected, const std::string& path) {
  if (collected.graphs_stored == 0 || (collected.bytes == 0 && collected.failure.empty())) return;
  const bool lacks_weights =
      (collected.refers_to_models || collected.marks_weights) && collected.copied_bytes == 0;
  fmt::println(stderr,
               "einloom: {} holds the prompt and the {}. Keep that in mind before you share it{}",
               path, lacks_weights ? "activations" : "weights",
               collected.refers_to_models ? ". Pass --model to the commands that read it" : "");
}

/// Says how the recording went. False if it did not give what was asked for.
bool report(const capture::Collected& collected, const RecordOptions& options) {
  for (const std::string& note : collected.notes) fmt::println(stderr, "einloom: {}", note);
  if (!collected.failure.empty()) {
    fmt::println(stderr, "einloom: {}. Recording stopped after {} whole graphs.", collected.failure,
                 collected.graphs_stored);
    tell_contents(collected, options.collector.path);
    return false;
  }
  const std::string& path = options.collector.path;
  if (collected.bytes == 0) {
    fmt::println(stderr, "einloom: recorded 0 of {} graphs, so {} is as it was",
                 collected.graphs_seen, path);
  } else {
    fmt::println(stderr, "einloom: recorded {} of {} graphs in {} ({:.1f} MB)",
                 collected.graphs_stored, collected.graphs_seen, path,
                 static_cast<double>(collected.bytes) / 1e6);
  }
  tell_contents(collected, path);
  return collected.graphs_stored > 0 ? collected.is_as_asked : options.collector.seeks_non_finite;
}

void report_no_graph(const capture::Launched& launched, const RecordOptions& options) {
  fmt::println(stderr,
               "einloom: nothing was recorded, and {} is not written: {} {} without computing a "
               "graph through a shared ggml.",
               options.collector.path, options.collector.command.front(), launched.ending);
  fmt::println(
      stderr, "{}",
      launched.exit_status != 0
          ? "See whether it runs without einloom."
          : "If its ggml is linked statically, rebuild it with -DBUILD_SHARED_LIBS=ON, or record "
            "from inside with <einloom/capture.h>.");
}

int record(RecordOptions options) {
  if (options.collects)
    return report(capture::collect(STDIN_FILENO, options.collector), options) ? 0 : bad_input;
  if (options.collector.command.empty())
    fail("name the program after the options, as in: einloom record -o run.einloom -- PROGRAM");
  options.collector.keeps_last = options.graphs == capture::last_graph;
  if (options.collector.keeps_last && options.collector.seeks_non_finite)
    fail("--first-nan and --graphs last each choose one graph. Leave one of them out");
  const capture::Range graphs = options.graphs.empty() || options.collector.keeps_last
                                    ? capture::Range()
                                    : capture::parse_range("--graphs", options.graphs);
  const capture::Launched launched = capture::launch(
      {options.collector, installed_path("lib/libeinloom-record.so"), graphs.first, graphs.last});
  const bool saw_graphs = launched.collected.graphs_seen > 0;
  if (!saw_graphs) report_no_graph(launched, options);
  const bool succeeded = saw_graphs && report(launched.collected, options);
  return launched.exit_status != 0 || succeeded ? launched.exit_status : bad_input;
}

}  // namespace

void add_record(CLI::App& app, std::vector<const char*>& arguments) {
  const auto options = std::make_shared<RecordOptions>();
  CLI::App* verb = app.add_subcommand("record", "Run a ggml program and record its graphs");
  verb->add_option("-o,--output", options->collector.path, "The capture to write")->required();
  verb->add_option("--graphs", options->graphs, graphs_help);
  add_selection_options(*verb, options->collector.selection);
  verb->add_option("-m,--model", options->collector.models,
                   "Refer to this GGUF file instead of copying its weights")
      ->allow_extra_args(false)
      ->type_name("FILE");
  verb->add_flag("--first-nan", options->collector.seeks_non_finite,
                 "Only the first graph that makes a NaN or an infinity");
  verb->add_option("--max-size", options->collector.max_bytes,
                   "Stop recording at this size, such as 500MB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(CLI::Range(std::int64_t{100'000}, std::numeric_limits<std::int64_t>::max())
                  .description(""))
      ->type_name("SIZE");
  // libeinloom-capture.a starts the command this way, with a socket as its standard input.
  verb->add_flag("--collect", options->collects)->group("");
  verb->usage("einloom record [OPTIONS] -- PROGRAM [ARGUMENTS...]");
  verb->allow_extras();
  add_epilogue(*verb,
               {.example = "-o run.einloom -- ./model input.wav",
                .exit_status = "the program's, or 2 for bad usage or if the recording failed",
                .page = "recording.md"});
  verb->callback([options, verb] {
    if (verb->remaining_size() > 0) {
      fail("{:?} is not an option of record. Put -- before the program and its arguments",
           verb->remaining().front());
    }
    if (const int status = record(*options); status != 0) throw CLI::RuntimeError(status);
  });

  // The parser must not see the program's arguments: it would split one such as "[a,b]".
  if (arguments.size() < 2 || std::string_view(arguments[1]) != "record") return;
  const auto separator = std::ranges::find(arguments, std::string_view("--"));
  if (separator == arguments.end()) return;
  options->collector.command.assign(separator + 1, arguments.end());
  arguments.erase(separator, arguments.end());
}

}  // namespace einloom::tools
