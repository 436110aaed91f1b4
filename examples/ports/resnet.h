// ResNet-18, with the names of timm's weights.
//
// Axes: b images, c channels, h rows, w columns, k classes.
#pragma once

#include <einloom/einloom.h>

namespace ports {

using namespace einloom;

struct Resnet {
  std::int64_t classes = 1000;
  std::int64_t features = 512;  // the channels of the last stage

  /// The logits `[b k]` of normalized `images[b 3 h w]`.
  Tensor classify(Trace& t, Tensor images) const {
    Tensor x = relu(normalize(t, "bn1", convolve(t, "conv1", images, 64, 7, 2)));
    x = max_pool(x, 3, {.stride = 2, .padding = 1});
    for (std::int64_t stage = 1; stage <= 4; ++stage) {
      const Group group = t.group("layer" + std::to_string(stage));
      const std::int64_t channels = features >> (4 - stage);
      x = block(t, "0", x, channels, stage == 1 ? 1 : 2);
      x = block(t, "1", x, channels, 1);
    }
    const Group head = t.group("fc");
    Tensor weight = t.weight("weight", {classes, features}, init::zeros);
    return linear(mean("b c [h w]", x), weight, t.weight("bias", {classes}, init::zeros));
  }

  Loss loss(Trace& t, Tensor images, Tensor labels) const {
    return cross_entropy_loss(classify(t, images), labels);
  }

 private:
  static Tensor convolve(Trace& t, std::string_view name, Tensor x, std::int64_t channels,
                         std::int64_t kernel, std::int64_t stride) {
    const Group group = t.group(name);
    Tensor weight = t.weight("weight", {channels, x.size(1), kernel, kernel}, init::he);
    return convolution(x, weight, {}, {.stride = stride, .padding = kernel / 2});
  }

  static Tensor normalize(Trace& t, std::string_view name, Tensor x) {
    const Group group = t.group(name);
    const Shape channels = {x.size(1)};
    Tensor mean = t.state("running_mean", channels);
    Tensor variance = t.state("running_var", channels, DType::f32, init::ones);
    Tensor scale = t.weight("weight", channels, init::ones);
    return batch_norm(x, mean, variance, scale, t.weight("bias", channels, init::zeros));
  }

  static Tensor block(Trace& t, std::string_view name, Tensor x, std::int64_t channels,
                      std::int64_t stride) {
    const Group group = t.group(name);
    Tensor y = relu(normalize(t, "bn1", convolve(t, "conv1", x, channels, 3, stride)));
    y = normalize(t, "bn2", convolve(t, "conv2", y, channels, 3, 1));
    if (stride > 1 || x.size(1) != channels)
      x = normalize(t, "downsample.1", convolve(t, "downsample.0", x, channels, 1, stride));
    return relu(y + x);
  }
};

}  // namespace ports
