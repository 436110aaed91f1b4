// Running a program as a user would.
#pragma once

#include <string>
#include <vector>

namespace einloom::testing {

struct Finished {
  int status = 0;  // as the shell gives it: 128 plus the signal, if one ended the program
  std::string out, err;
};

/// Runs `command` without a shell, with the file `input` as its standard input.
Finished run_command(const std::vector<std::string>& command,
                     const std::string& input = "/dev/null");

/// The path of one of the programs that this project builds.
std::string built_program(const std::string& name);

}  // namespace einloom::testing
