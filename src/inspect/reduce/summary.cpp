#include "inspect/reduce/summary.h"

#include <fmt/ranges.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "capture/printable.h"
#include "capture/privacy.h"
#include "capture/writer.h"
#include "inspect/replay/replay.h"

namespace einloom::inspect {
namespace {

using capture::printable;

constexpr std::string_view summary_format = R"(# `{op}` {fails} on {device}{run}

{finding}
## Smallest case

{outcome}
`repro.cpp` needs only ggml, and exits with a status other than 0 while the fault exists. Name the
folders of ggml's headers and libraries, as `ggml/include` and `build/bin` in a checkout:

```sh
INC=/usr/local/include LIB=/usr/local/lib
c++ -std=c++17 repro.cpp -I"$INC" -L"$LIB" -Wl,-rpath,"$LIB" -lggml -lggml-base -o repro && ./repro
```

`repro.einloom` is the same case as a capture:

```sh
einloom check repro.einloom --device ggml:{device}{ggml}
```

Both hold parts of the recorded tensors, which may be weights.

## Versions and device

{setting})";

constexpr std::string_view unconfirmed = "Not shrunk, and not confirmed";

std::string extent_text(const Extent& extent) {
  return fmt::format("{} node{} and {} bytes of input", extent.nodes, extent.nodes == 1 ? "" : "s",
                     extent.input_bytes);
}

std::string outcome_text(const Reduction& reduction) {
  if (!reduction.obstacle.empty())
    return fmt::format("{}: {}.\n", unconfirmed, printable(reduction.obstacle));
  return fmt::format("Reduced from {} to {}.\nIn repro.einloom: {}", extent_text(reduction.before),
                     extent_text(reduction.after), to_text(reduction.reduced));
}

/// The variables with which ggml's back ends are switched.
std::string ggml_variables() {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::string_view(*variable).starts_with("GGML_"))
      variables.push_back(capture::without_folders(*variable));
  }
  std::ranges::sort(variables);
  return variables.empty() ? "none" : fmt::to_string(fmt::join(variables, " "));
}

std::string setting_text(const Reduction& reduction, const capture::GraphRecord& graph) {
  const bool was_replayed = !reduction.build.empty();
  utsname system{};
  uname(&system);
  const std::pair<std::string_view, std::string> fields[] = {
      {"device", fmt::format("{} ({})", reduction.finding->device,
                             was_replayed ? reduction.device_description : "not on this machine")},
      {"threads", fmt::to_string(std::max(graph.threads, 1))},
      {"recorded on", build_of(graph).text()},
      {"reduced on", was_replayed ? reduction.build : "nothing"},
      {"system", fmt::format("{} {} {}", system.sysname, system.release, system.machine)},
      {"variables", ggml_variables()},
      {"tool", capture::writer_name()}};
  std::string text;
  for (const auto& [label, value] : fields)
    text += fmt::format("{:<12} {}\n", label, printable(value));
  return text;
}

/// Each line of `text` begins with a word of einloom's, so none closes the fence.
std::string code_block(const std::string& text) { return fmt::format("```text\n{}```\n", text); }

}  // namespace

std::string to_text(const Reduction& reduction) {
  if (!reduction.finding) {
    std::string notes;
    for (const std::string& note : reduction.notes)
      notes += fmt::format("Note: {}\n", printable(note));
    return fmt::format(
        "{}No node is wrong, so there is nothing to reduce.{}\n{}", notes,
        reduction.exit_status == 0 ? "" : " Some were not judged: `einloom check` says why.",
        fusion_advice(reduction.fusion_commands));
  }
  return fmt::format("Wrong op: {}\n{}\nWrote {}\n", to_text(*reduction.finding),
                     outcome_text(reduction),
                     printable(fmt::to_string(fmt::join(reduction.files, ", "))));
}

bool is_unconfirmed(std::string_view summary) {
  return summary.find(fmt::format("\n{}: ", unconfirmed)) != std::string_view::npos;
}

std::string to_summary(const Reduction& reduction, const capture::GraphRecord& graph) {
  const Finding& finding = *reduction.finding;
  const bool is_plain =
      std::ranges::all_of(finding.device, [](unsigned char c) { return std::isalnum(c) != 0; });
  const std::string_view fails = finding.symptom == Symptom::crash  ? "crashes"
                                 : finding.symptom == Symptom::hang ? "hangs"
                                                                    : "gives wrong values";
  std::string run = run_text(reduction.reduced);
  if (!run.empty())
    run = fmt::format(" in {}`{}`", reduction.reduced.conditions.fused ? "the fused " : "", run);
  return fmt::format(summary_format, fmt::arg("run", run),
                     fmt::arg("op", finding.function.empty() ? finding.op : finding.function),
                     fmt::arg("fails", fails),
                     fmt::arg("device", is_plain ? finding.device : "DEVICE"),
                     fmt::arg("ggml", reduction.needs_ggml ? " --ggml DIR" : ""),
                     fmt::arg("finding", code_block(to_text(finding))),
                     fmt::arg("outcome", code_block(outcome_text(reduction))),
                     fmt::arg("setting", code_block(setting_text(reduction, graph))));
}

}  // namespace einloom::inspect
