// Transcribes an audio file with the exported Whisper, on ggml alone.
#include <whisper.h>

#include <memory>

#include "audio_file.h"
#include "transcriber.h"

int main(int argc, char** argv) try {
  if (argc < 4 || argc > 5) throw std::runtime_error("takes MODEL.gguf FOLDER AUDIO [DEVICE]");
  const auto check = [](bool succeeded) {
    if (!succeeded) throw std::runtime_error(whisper_error());
  };
  const std::vector<float> samples = ports::read_audio(argv[3]);
  whisper_options options = {};
  options.device = argv[4];
  const std::unique_ptr<whisper_model, decltype(&whisper_free)> model(
      whisper_load(argv[1], &options), whisper_free);
  check(model != nullptr);

  const ports::Transcriber transcriber(
      argv[2], "",
      [&](const std::vector<float>& window) {
        if (window.size() != WHISPER_LOG_MEL_SAMPLES_COUNT)
          throw std::runtime_error("the folder is that of another model");
        std::vector<float> features(WHISPER_LOG_MEL_FEATURES_COUNT);
        check(whisper_log_mel(model.get(), window.data(), features.data()));
        check(whisper_encode(model.get(), features.data()));
      },
      [&](const std::vector<std::int32_t>& tokens, std::int32_t start) {
        std::vector<float> logits(WHISPER_DECODE_LOGITS_COUNT);
        check(whisper_decode(model.get(), std::ssize(tokens), tokens.data(), start, logits.data()));
        return logits;
      });
  std::cout << transcriber.transcribe(samples) << '\n';
} catch (const std::exception& error) {
  std::cerr << "transcribe: " << error.what() << '\n';
  return 2;
}
