// Starting another program. It is all here, since libeinloom-capture.a links no other part of base.
#pragma once

#include <spawn.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

namespace einloom {

/// What a child gets in place of this process's own.
struct SpawnOptions {
  /// The descriptors for standard input, output and error.
  std::array<std::optional<int>, 3> streams;
  /// As NAME=VALUE.
  std::optional<std::vector<std::string>> environment;
  std::optional<sigset_t> blocked_signals;
};

struct Spawned {
  pid_t process = 0;  // 0 if it did not start
  int error = 0;      // then the error number
};

/// Starts `command`, whose first word is a path or is looked up on PATH. No shell reads the words.
inline Spawned spawn(std::vector<std::string> command, SpawnOptions options = {}) {
  const auto pointers_to = [](std::vector<std::string>& strings) {
    std::vector<char*> pointers(strings.size() + 1);
    for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
    return pointers;
  };
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int number = 0; number < std::ssize(options.streams); ++number) {
    if (const std::optional<int> stream = options.streams[number])
      posix_spawn_file_actions_adddup2(&actions, *stream, number);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (options.blocked_signals) {
    posix_spawnattr_setsigmask(&attributes, &*options.blocked_signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  }
  pid_t process = 0;
  const int error = posix_spawnp(
      &process, command.front().c_str(), &actions, &attributes, pointers_to(command).data(),
      options.environment ? pointers_to(*options.environment).data() : environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return {error == 0 ? process : 0, error};
}

}  // namespace einloom
