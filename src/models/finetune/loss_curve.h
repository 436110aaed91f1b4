// The losses of a run as a picture.
#pragma once

#include <optional>
#include <string>

namespace einloom::models {

/// Draws the CSV log of `Trainer::fit` as an SVG file. The log lacks the validation loss before the
/// first step.
void draw_loss_curve(const std::string& path, const std::string& log,
                     std::optional<double> first_validation);

}  // namespace einloom::models
