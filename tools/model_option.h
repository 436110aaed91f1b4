// --model, for every verb that reads a capture.
#pragma once

#include "capture/model_files.h"
#include "verbs.h"

namespace einloom::tools {

inline void add_model_option(CLI::App& verb) {
  const auto offer = [](const std::vector<std::string>& paths) {
    for (const std::string& path : paths) capture::offer_model(path);
  };
  verb.add_option_function<std::vector<std::string>>(
          "-m,--model", offer, "The GGUF file that has the weights, if `record` was given one")
      ->allow_extra_args(false)
      ->type_name("FILE");
}

}  // namespace einloom::tools
