// einloom view FILE -o PAGE [--device D] [--graphs RANGE] [--token-ids] [--json]
#include <fmt/format.h>

#include "base/error.h"
#include "checking.h"
#include "inspect/page/page.h"
#include "model_option.h"
#include "print_json.h"
#include "verbs.h"

namespace einloom::tools {
namespace {

struct ViewArguments {
  std::string path;
  std::string output;
  inspect::CheckOptions options;
  bool token_ids = false;
  bool json = false;
};

inspect::page::Page made_page(const ViewArguments& arguments) {
  ProgressLine line;
  inspect::CheckOptions options = arguments.options;
  options.on_progress = [&](const inspect::Progress& at) { line.show(at); };
  return inspect::page::make_page(arguments.path, options, arguments.token_ids);
}

void run(const ViewArguments& arguments) {
  if (!arguments.output.ends_with(".html") && !arguments.output.ends_with(".htm"))
    fail("{}: the name must end in .html, or a browser will not open it", arguments.output);
  const Output output(arguments.output, inspect::page::page_output);
  const auto [html, report] = made_page(arguments);
  output.write(html);
  if (!arguments.json) {
    const std::int64_t left_out = report.left_out.unrecorded;
    return fmt::println("Wrote {} ({:.1f} MB): {} nodes, {} unchecked, {} wrong{}",
                        arguments.output, html.size() / 1e6, report.nodes, report.unchecked,
                        report.wrong,
                        left_out > 0 ? fmt::format("; {} more were left out", left_out) : "");
  }
  print_json({{"output", arguments.output},
              {"bytes", html.size()},
              {"graphs", report.graphs},
              {"nodes", report.nodes},
              {"unchecked", report.unchecked},
              {"wrong", report.wrong}});
}

}  // namespace

void add_view(CLI::App& app) {
  const auto arguments = std::make_shared<ViewArguments>();
  CLI::App* verb = app.add_subcommand("view", "Write a capture as one self-contained HTML page");
  verb->add_option("FILE", arguments->path, "The capture")->required();
  add_model_option(*verb);
  verb->add_option("-o,--output", arguments->output, "The page, a .html file")->required();
  add_check_options(*verb, arguments->options);
  verb->add_flag("--token-ids", arguments->token_ids,
                 "Also show integer tensors, which may reveal the prompt");
  verb->add_flag("--json", arguments->json, "Print one JSON object");
  add_epilogue(*verb, {.example = "run.einloom -o run.html",
                       .exit_status = "0 written, even if ops are wrong, 2 bad usage or input",
                       .page = "viewer.md"});
  verb->callback([arguments] { run(*arguments); });
}

}  // namespace einloom::tools
