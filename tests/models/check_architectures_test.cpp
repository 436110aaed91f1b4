// `einloom record` and `check` on llama.cpp, with a model of each kind of layer.
#include <gtest/gtest.h>

#include "models/architectures.h"
#include "support/command.h"
#include "support/files.h"

namespace einloom::testing {
namespace {

TEST(RecordedArchitectures, HaveNoWrongAndNoUncheckedNode) {
  const TemporaryFolder folder;
  const std::string model = folder / "model.gguf", capture = folder / "run.einloom";
  for (const std::string& architecture : tested_architectures()) {
    tiny_model_of(architecture).write(model);
    const Finished recorded = run_command(
        {built_program("einloom"), "record", "-o", capture, "--", EINLOOM_DECODE, model});
    ASSERT_EQ(recorded.status, 0) << architecture << ": " << recorded.err;
    const Finished checked = run_command({built_program("einloom"), "check", capture});
    EXPECT_EQ(checked.status, 0) << architecture << ": " << checked.out << checked.err;
  }
}

}  // namespace
}  // namespace einloom::testing
