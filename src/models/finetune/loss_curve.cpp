#include "models/finetune/loss_curve.h"

#include <einloom/files.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>

#include "base/shape.h"

namespace einloom::models {
namespace {

constexpr double left = 60, right = 700, top = 40, bottom = 350;
constexpr std::string_view training_colour = "#1f6fb5", validation_colour = "#d1590a";
constexpr std::string_view svg_start =
    R"(<svg xmlns="http://www.w3.org/2000/svg" width="730" height="400" viewBox="0 0 730 400" )"
    R"(font-family="sans-serif" font-size="13">)"
    "\n<rect width=\"730\" height=\"400\" fill=\"white\"/>\n";

struct Point {
  double step, loss;
};
using Series = std::vector<Point>;

std::vector<std::string_view> pieces(std::string_view text, char separator) {
  std::vector<std::string_view> all;
  for (const auto piece : std::views::split(text, separator)) {
    all.emplace_back(piece.begin(), piece.end());
  }
  return all;
}

/// The rows that have a number in this column.
Series read_column(std::string_view log, std::string_view name) {
  const std::vector<std::string_view> lines = pieces(log, '\n');
  if (lines.empty()) return {};
  const std::vector<std::string_view> names = pieces(lines.front(), ',');
  const std::size_t column = std::ranges::find(names, name) - names.begin();
  const auto parse = [](std::string_view cell, double& value) {
    return std::from_chars(cell.begin(), cell.end(), value).ec == std::errc() &&
           std::isfinite(value);
  };
  Series series;
  for (const std::string_view line : lines) {
    const std::vector<std::string_view> cells = pieces(line, ',');
    Point point{};
    if (column < cells.size() && parse(cells[0], point.step) && parse(cells[column], point.loss)) {
      series.push_back(point);
    }
  }
  return series;
}

/// The means of neighbouring steps, where there are more of them than the picture can show.
Series thinned(const Series& series) {
  constexpr std::int64_t most_points = 200;
  const std::int64_t group = divide_up(std::ssize(series), most_points);
  Series means;
  for (std::int64_t start = 0; start < std::ssize(series); start += group) {
    const auto count = std::min(group, std::ssize(series) - start);
    Point& mean = means.emplace_back();
    for (const Point& point : std::span(series).subspan(start, count)) {
      mean.step += point.step / static_cast<double>(count);
      mean.loss += point.loss / static_cast<double>(count);
    }
  }
  return means;
}

/// A range whose ends are multiples of a round distance.
struct Scale {
  Scale(double least, double most, double finest) {
    const double rough = std::max((most - least) / 8, finest);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    distance = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    low = std::floor(least / distance) * distance;
    ticks = std::max(1, static_cast<int>(std::ceil((most - low) / distance)));
  }

  double tick(int index) const { return low + index * distance; }
  double place(double value, double from, double to) const {
    return from + (to - from) * (value - low) / (ticks * distance);
  }

  double low, distance;
  int ticks;
};

std::string label(double x, double y, std::string_view anchor, std::string_view text,
                  std::string_view colour = "#333") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)"
                     "\n",
                     x, y, anchor, colour, text);
}

std::string axes(const Scale& steps, const Scale& losses) {
  std::string svg;
  for (int i = 0; i <= losses.ticks; ++i) {
    const double y = losses.place(losses.tick(i), bottom, top);
    svg += fmt::format("<path d=\"M{} {:.1f}H{}\" stroke=\"#ddd\"/>\n", left, y, right);
    svg += label(left - 8, y + 4, "end", fmt::format("{:.6g}", losses.tick(i)));
  }
  for (int i = 0; i <= steps.ticks; ++i) {
    svg += label(steps.place(steps.tick(i), left, right), bottom + 18, "middle",
                 fmt::format("{:.0f}", steps.tick(i)));
  }
  return svg + label((left + right) / 2, bottom + 40, "middle", "step") +
         label(left, top - 16, "start", "loss per token");
}

std::string curve(const Series& series, const Scale& steps, const Scale& losses,
                  std::string_view colour) {
  constexpr std::size_t most_dots = 30;
  std::string points, dots;
  for (const Point& point : series) {
    const double x = steps.place(point.step, left, right);
    const double y = losses.place(point.loss, bottom, top);
    points += fmt::format("{:.1f},{:.1f} ", x, y);
    dots +=
        fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"3\" fill=\"{}\"/>\n", x, y, colour);
  }
  return fmt::format("<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"2\"/>\n{}",
                     points, colour, series.size() <= most_dots ? dots : "");
}

}  // namespace

const OutputKind curve_output{"a loss curve that einloom drew",
                              [](std::string_view file) { return file.starts_with(svg_start); }};

void draw_loss_curve(const Output& output, const std::string& log,
                     std::optional<double> first_validation) {
  const Array bytes = load_text(log);
  const std::string_view text(reinterpret_cast<const char*>(bytes.bytes().data()), bytes.size());
  const Series training = thinned(read_column(text, "loss"));
  Series validation = read_column(text, "validation_loss");
  if (first_validation) validation.insert(validation.begin(), {0, *first_validation});

  Series all = training;
  all.insert(all.end(), validation.begin(), validation.end());
  if (all.empty()) return;
  const auto [lowest, highest] = std::ranges::minmax(all, {}, &Point::loss);
  const Scale steps(0, std::ranges::max(all, {}, &Point::step).step, 1);
  const Scale losses(lowest.loss, highest.loss, 0.001);

  std::string svg(svg_start);
  svg += axes(steps, losses) + curve(training, steps, losses, training_colour) +
         label(right, top - 16, "end", "training", training_colour);
  if (!validation.empty()) {
    svg += curve(validation, steps, losses, validation_colour) +
           label(right - 70, top - 16, "end", "validation", validation_colour);
  }
  svg += "</svg>\n";
  output.write(svg);
}

}  // namespace einloom::models
