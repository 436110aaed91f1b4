#include "train/run/progress_bar.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace einloom {
namespace {

using namespace std::chrono_literals;

constexpr auto redraw_interval = 30ms;
constexpr int bar_width = 12;
constexpr std::string_view erase_below = "\r\033[J";
constexpr std::string_view back_up = "\033[A\r";

/// A terminal that has gone away is no reason to stop training.
void show(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void append_duration(fmt::memory_buffer& line, double seconds) {
  const auto whole = static_cast<std::int64_t>(std::min(std::ceil(seconds), 1e12));
  if (whole >= 3600) {
    fmt::format_to(fmt::appender(line), "{}:{:02}:{:02}", whole / 3600, whole / 60 % 60,
                   whole % 60);
  } else {
    fmt::format_to(fmt::appender(line), "{}:{:02}", whole / 60, whole % 60);
  }
}

std::string summary_of(const Results& results) {
  std::string text = fmt::format("loss {:.4g}", results.loss());
  if (!std::isnan(results.loss_uncertainty()))
    text += fmt::format(" ± {:.2g}", results.loss_uncertainty());
  if (std::isnan(results.accuracy_uncertainty())) return text;
  return text + fmt::format(", accuracy {:.2f}% ± {:.2f}", 100 * results.accuracy(),
                            100 * results.accuracy_uncertainty());
}

}  // namespace

ProgressBar::ProgressBar(bool wanted, std::int64_t done, double total, const char* unit)
    : enabled_(wanted && isatty(STDERR_FILENO) != 0),
      resumed_at_(done),
      done_(done),
      total_(total),
      unit_(unit) {}

bool ProgressBar::advance(std::int64_t units) {
  ++done_;
  units_ += units;
  return enabled_ && Clock::now() - drawn_ >= redraw_interval;
}

void ProgressBar::draw(std::int64_t epoch, double loss) {
  drawn_ = Clock::now();
  const double seconds = std::chrono::duration<double>(drawn_ - started_).count();
  const auto done = static_cast<double>(done_);
  const auto filled = static_cast<int>(bar_width * std::min(done / total_, 1.0));

  fmt::memory_buffer line;
  const fmt::appender end(line);
  fmt::format_to(end, "{}\n", erase_below);
  const std::size_t start = line.size();
  fmt::format_to(end, "epoch {} [{:=<{}}{:<{}}] {}/{:.0f} loss {:.4g}, {:.0f} {}/s, ", epoch, "",
                 filled, "", bar_width - filled, done_, total_, loss,
                 static_cast<double>(units_) / seconds, unit_);
  append_duration(line, seconds * (total_ - done) / static_cast<double>(done_ - resumed_at_));
  fmt::format_to(end, " left");
  line.resize(std::min(line.size(), start + terminal_width() - 1));  // a wrapped line would stay
  line.append(back_up);
  show({line.data(), line.size()});
  visible_ = true;
}

void ProgressBar::clear() {
  if (visible_) show(erase_below);
  visible_ = false;
}

void ProgressBar::summarize(const EpochReport& report, bool last) {
  if (!enabled_ || (!last && Clock::now() - summarized_ < 1s)) return;
  clear();
  summarized_ = Clock::now();
  const bool validated = report.validation.count() > 0;
  show(fmt::format("epoch {}: {}{}\n", report.epoch, summary_of(report.training),
                   validated ? "; validation " + summary_of(report.validation) : ""));
}

}  // namespace einloom
