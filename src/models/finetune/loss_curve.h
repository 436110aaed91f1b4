// The losses of a run as a picture.
#pragma once

#include <optional>
#include <string>

#include "storage/output.h"

namespace einloom::models {

extern const OutputKind curve_output;

/// Draws the CSV log of `Trainer::fit` as an SVG file. The log lacks the validation loss before the
/// first step.
void draw_loss_curve(const Output& output, const std::string& log,
                     std::optional<double> first_validation);

}  // namespace einloom::models
