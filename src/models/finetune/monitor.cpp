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

Monitor::Monitor(const Trainer& trainer, std::int64_t planned_steps, double tokens_per_row)
    : trainer_(trainer), planned_steps_(planned_steps), tokens_per_row_(tokens_per_row) {
  asked_to_stop = false;
  tells = process_rank() == 0;
  catch_signal(SIGINT, static_cast<int>(SA_RESETHAND), old_interrupt_);
  catch_signal(SIGTERM, 0, old_terminate_);
  // Under nohup it is ignored, and the run must go on.
  sigaction(SIGHUP, nullptr, &old_hang_up_);
  if (old_hang_up_.sa_handler != SIG_IGN) catch_signal(SIGHUP, 0, old_hang_up_);
  // Standard error may be a pipe whose reader has gone. That is no reason to lose the run.
  std::signal(SIGPIPE, SIG_IGN);
}

Monitor::~Monitor() {
  sigaction(SIGINT, &old_interrupt_, nullptr);
  sigaction(SIGTERM, &old_terminate_, nullptr);
  sigaction(SIGHUP, &old_hang_up_, nullptr);
}

void Monitor::attach(FitOptions& options) {
  options.progress = false;
  options.stop = [this] { return before_step(); };
  options.on_step = [this](const StepReport& report) { after_step(report); };
  options.on_epoch = [this](const EpochReport& report) { after_epoch(report); };
}

bool Monitor::before_step() {
  if (!bar_) {
    if (trainer_.steps() > 0) tell(fmt::format("resuming after step {}\n", trainer_.steps()));
    bar_.emplace(tells, trainer_.steps(), static_cast<double>(planned_steps_), "tokens");
  }
  step_started_ = Clock::now();
  return asked_to_stop;
}

void Monitor::after_step(const StepReport& report) {
  const Clock::time_point now = Clock::now();
  const double tokens = tokens_per_row_ * static_cast<double>(report.results.count());
  speeds_.push_back(tokens / std::chrono::duration<double>(now - step_started_).count());
  if (bar_->advance(std::llround(tokens))) bar_->draw(report.epoch, report.results.loss());

  // A log file gets a line now and then in place of the bar.
  if (bar_->enabled() || now - told_ < std::chrono::seconds(10)) return;
  told_ = now;
  tell(fmt::format("step {}/{}: loss {:.4g}, {:.0f} tokens/s\n", report.step, planned_steps_,
                   report.results.loss(), speeds_.back()));
}

void Monitor::after_epoch(const EpochReport& report) {
  if (bar_) bar_->clear();
  std::string line = fmt::format("epoch {}: loss {:.4g}", report.epoch, report.training.loss());
  if (report.validation.count() > 0) {
    line += fmt::format(", validation perplexity {:.4g}", std::exp(report.validation.loss()));
  }
  tell(line + "\n");
}

std::optional<double> Monitor::tokens_per_second() const {
  if (speeds_.empty()) return std::nullopt;
  std::vector<double> sorted = speeds_;
  std::ranges::sort(sorted);
  return sorted[sorted.size() / 2];
}

}  // namespace einloom::models
