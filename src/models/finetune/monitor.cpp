#include "models/finetune/monitor.h"

#include <einloom/cluster.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <tuple>

namespace einloom::models {
namespace {

std::atomic<bool> asked_to_stop = false;
std::atomic<bool> tells = false;

void tell(std::string_view text) {
  if (tells) std::ignore = write(STDERR_FILENO, text.data(), text.size());
}

void ask_to_stop(int /*signal*/) {
  const int saved = errno;
  if (asked_to_stop.exchange(true)) return;
  tell("\nstopping after this step, with a checkpoint\n");
  errno = saved;
}

void catch_signal(int signal, int flags, struct sigaction& old) {
  struct sigaction action{};
  action.sa_handler = ask_to_stop;
  action.sa_flags = SA_RESTART | flags;
  sigaction(signal, &action, &old);
}

}  // namespace

Monitor::Monitor(std::int64_t done, std::int64_t planned_steps, bool has_preferences)
    : planned_steps_(planned_steps),
      has_preferences_(has_preferences),
      bar_(process_rank() == 0, done, static_cast<double>(planned_steps), "tokens") {
  asked_to_stop = false;
  tells = process_rank() == 0;
  catch_signal(SIGINT, static_cast<int>(SA_RESETHAND), old_interrupt_);
  catch_signal(SIGTERM, 0, old_terminate_);
  // Under nohup it is ignored, and the run must go on.
  sigaction(SIGHUP, nullptr, &old_hang_up_);
  if (old_hang_up_.sa_handler != SIG_IGN) catch_signal(SIGHUP, 0, old_hang_up_);
}

Monitor::~Monitor() {
  sigaction(SIGINT, &old_interrupt_, nullptr);
  sigaction(SIGTERM, &old_terminate_, nullptr);
  sigaction(SIGHUP, &old_hang_up_, nullptr);
}

bool Monitor::is_asked_to_stop() { return asked_to_stop; }

void Monitor::end_step(std::int64_t step, std::int64_t epoch, double loss, std::int64_t tokens) {
  const Clock::time_point now = Clock::now();
  speeds_.push_back(static_cast<double>(tokens) /
                    std::chrono::duration<double>(now - step_started_).count());
  if (bar_.advance(tokens)) bar_.draw(epoch, loss);

  // A log file gets a line now and then in place of the bar.
  if (bar_.enabled() || now - told_ < std::chrono::seconds(10)) return;
  told_ = now;
  tell(fmt::format("step {}/{}: loss {:.4g}, {:.0f} tokens/s\n", step, planned_steps_, loss,
                   speeds_.back()));
}

void Monitor::summarize(std::int64_t step, std::int64_t ended_epoch, const Results& training,
                        std::int64_t since, const Results& validation) {
  bar_.clear();
  std::string line =
      ended_epoch > 0 ? fmt::format("epoch {}", ended_epoch) : fmt::format("step {}", step);
  line += fmt::format(": mean loss {:.4g}", training.loss());
  if (since > 0) line += fmt::format(" since step {}", since);
  if (validation.count() > 0)
    line +=
        ", validation " + describe({validation.loss(), validation.accuracy()}, has_preferences_);
  tell(line + "\n");
}

std::optional<double> Monitor::tokens_per_second() const {
  if (speeds_.empty()) return std::nullopt;
  std::vector<double> sorted = speeds_;
  std::ranges::sort(sorted);
  return sorted[sorted.size() / 2];
}

std::string describe(const Score& score, bool has_preferences) {
  if (!has_preferences) return fmt::format("perplexity {:.4g}", std::exp(score.loss));
  return fmt::format("loss {:.4g}, with {:.0f}% of the pairs in order", score.loss,
                     100 * score.accuracy);
}

}  // namespace einloom::models
