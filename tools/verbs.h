// The verbs of the `einloom` command, one file each.
#pragma once

#include <CLI/CLI.hpp>

namespace einloom::tools {

/// The exit status for bad usage or input.
inline constexpr int bad_input = 2;
/// With `--bisect`, tells `git bisect run` that a commit cannot be judged.
inline constexpr int skip_commit = 125;

/// `einloom serve-replays-on FOLDER DEVICE` is the child process for --ggml FOLDER.
inline constexpr const char* other_replay_verb = "serve-replays-on";

/// What the help of a verb says after its options.
struct Epilogue {
  std::string example;  // the words after the verb
  std::string exit_status = "0 done, 2 bad usage or input";
  std::string page;  // of docs/
};

inline void add_epilogue(CLI::App& verb, const Epilogue& epilogue) {
  verb.footer("Example: einloom " + verb.get_name() + " " + epilogue.example +
              "\nExit status: " + epilogue.exit_status + "\nManual: docs/" + epilogue.page);
}

// Each adds a subcommand, whose callback does the work and throws an `Error` for bad input.

/// Left out of the help: the child process that reads a capture for Python.
void add_capture_server(CLI::App& app);
void add_check(CLI::App& app);
void add_convert(CLI::App& app);
void add_devices(CLI::App& app);
void add_diff(CLI::App& app);
void add_explain(CLI::App& app);
void add_export(CLI::App& app);
void add_finetune(CLI::App& app);
void add_headroom(CLI::App& app);
void add_info(CLI::App& app);
void add_merge(CLI::App& app);
void add_profile(CLI::App& app);
/// Takes the recorded program's words, those from "--" on, out of `arguments`.
void add_record(CLI::App& app, std::vector<const char*>& arguments);
void add_reduce(CLI::App& app);
/// Left out of the help: the child process that replays on einloom's own ggml.
void add_replay_server(CLI::App& app);
void add_view(CLI::App& app);

}  // namespace einloom::tools
