// A residual network as deep as ResNet-18, with the mistakes of a port planted in it.
#include "../inspect/scene.h"
#include "diff_command.h"
#include "saved_activations.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

using nlohmann::json;

enum class Mistake { none, epsilon, running_mean, pool_padding, early_relu, lost_skip, lost_relu };

/// Each node that ends a module has the module's name.
class Resnet {
 public:
  Resnet(int seed, Mistake mistake = Mistake::none, int faulty_block = 0)
      : mistake_(mistake), faulty_block_(faulty_block) {
    scene_.reals({seed + 1});  // shifts all later draws
    ggml_tensor* x = module("image", scene_.reals({30, 30, 3, 1 + seed % 2}));
    x = module("act", ggml_relu(scene_, normalize("bn", convolve("conv", x, 3, 8, 1))));
    const float padding = mistake == Mistake::pool_padding ? 0 : 1;
    x = module("pool", ggml_pool_2d(scene_, x, GGML_OP_POOL_MAX, 3, 3, 2, 2, padding, padding));
    for (block_ = 0; block_ < 8; ++block_) x = block(x, block_ == 3 || block_ == 6 ? 2 : 1);
    const int side = static_cast<int>(x->ne[0]);
    x = module("mean", ggml_pool_2d(scene_, x, GGML_OP_POOL_AVG, side, side, side, side, 0, 0));
    x = ggml_reshape_2d(scene_, x, x->ne[2], x->ne[3]);
    scene_.add(module("fc", ggml_mul_mat(scene_, scene_.reals({x->ne[0], 10}), x)));
    scene_.capture(capture_);
  }

  json compare_with(const Resnet& model, int status) const {
    SavedActivations saved;
    for (const ggml_tensor* tensor : model.modules_) saved.save(tensor->name, tensor);
    return diff_report({capture_, saved.write(folder_ / "torch.safetensors")}, status);
  }

 private:
  bool makes(Mistake mistake) const { return mistake == mistake_ && block_ == faulty_block_; }

  ggml_tensor* module(const std::string& name, ggml_tensor* result) {
    const std::string prefix = block_ >= 0 && block_ < 8 ? fmt::format("{}.", block_) : "";
    return modules_.emplace_back(ggml_set_name(result, (prefix + name).c_str()));
  }

  ggml_tensor* convolve(const char* name, ggml_tensor* x, int kernel, std::int64_t channels,
                        int stride) {
    const double bound = std::sqrt(4.0 / static_cast<double>(kernel * kernel * x->ne[2]));
    ggml_tensor* weight = scene_.reals({kernel, kernel, x->ne[2], channels}, f32, -bound, bound);
    return module(name,
                  ggml_conv_2d(scene_, weight, x, stride, stride, kernel / 2, kernel / 2, 1, 1));
  }

  ggml_tensor* normalize(const std::string& name, ggml_tensor* x) {
    const Shape channels = {1, 1, x->ne[2]};
    ggml_tensor* mean = scene_.reals(channels, f32, -1, 1);
    ggml_tensor* variance = scene_.positives(channels);
    ggml_tensor* bias = scene_.reals(channels, f32, -0.5, 0.5);
    ggml_get_data_f32(bias)[x->ne[2] - 1] = -20;  // a dead channel, as trained networks have
    if (name == "bn2" && makes(Mistake::running_mean)) mean = variance;
    const float epsilon = name == "bn1" && makes(Mistake::epsilon) ? 1e-3F : 1e-5F;
    ggml_tensor* deviation = ggml_sqrt(scene_, ggml_scale_bias(scene_, variance, 1, epsilon));
    x = ggml_div(scene_, ggml_sub(scene_, x, mean), deviation);
    return module(name, ggml_add(scene_, x, bias));
  }

  ggml_tensor* block(ggml_tensor* x, int stride) {
    const std::int64_t channels = x->ne[2] * stride;
    ggml_tensor* y = normalize("bn1", convolve("conv1", x, 3, channels, stride));
    y = normalize("bn2", convolve("conv2", module("act1", ggml_relu(scene_, y)), 3, channels, 1));
    if (stride > 1) x = normalize("bn3", convolve("conv3", x, 1, channels, stride));
    if (makes(Mistake::early_relu)) y = module("stray", ggml_relu(scene_, y));
    if (!makes(Mistake::lost_skip)) y = module("sum", ggml_add(scene_, y, x));
    return makes(Mistake::lost_relu) ? y : module("act2", ggml_relu(scene_, y));
  }

  TemporaryFolder folder_;
  std::string capture_ = folder_ / "port.einloom";
  Scene scene_;
  Mistake mistake_;
  int faulty_block_, block_ = -1;
  std::vector<ggml_tensor*> modules_;
};

/// Blocks 3 and 6 have a convolution in their skip connection.
void expect_blame(Mistake mistake, const std::string& activation, const std::string& node,
                  const std::vector<int>& blocks = {0, 3, 7}) {
  for (const int block : blocks) {
    const int seed = block + static_cast<int>(mistake);
    SCOPED_TRACE(fmt::format("block {}", block));
    json found = Resnet(seed, mistake, block).compare_with(Resnet(seed), 1)["first_different"];
    EXPECT_TRUE(mentions(found["activation"]["name"], fmt::format(":{}.{}", block, activation)));
    EXPECT_EQ(found["node"]["name"], fmt::format("{}.{}", block, node));
  }
}

TEST(ResnetPort, TheRightOneAgreesAtEveryModule) {
  for (const int seed : {0, 1}) {
    const Resnet model(seed);
    EXPECT_EQ(model.compare_with(model, 0)["unpaired"][1], 0);
  }
}

TEST(ResnetPort, AnEpsilonThatIsTooLarge) { expect_blame(Mistake::epsilon, "bn1", "bn1"); }

TEST(ResnetPort, AWrongRunningMean) { expect_blame(Mistake::running_mean, "bn2", "bn2"); }

TEST(ResnetPort, AReluBeforeTheAddition) { expect_blame(Mistake::early_relu, "sum", "stray"); }

TEST(ResnetPort, ALostSkip) {
  expect_blame(Mistake::lost_skip, "sum", "act2", {0, 4, 7});
  expect_blame(Mistake::lost_skip, "conv3", "act2", {3, 6});
}

TEST(ResnetPort, ALostRelu) { expect_blame(Mistake::lost_relu, "act2", "sum"); }

TEST(ResnetPort, APoolWithoutPaddingIsNamedWithBothShapes) {
  json found = Resnet(0, Mistake::pool_padding).compare_with(Resnet(0), 1)["first_different"];
  EXPECT_EQ(found["node"]["name"], "pool");
  EXPECT_TRUE(mentions(found["notes"][0], "[8 14 14] in the capture and [8 15 15] in the"));
}

}  // namespace
}  // namespace einloom::testing
