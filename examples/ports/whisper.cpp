// Transcribes with openai/whisper-tiny, and runs, fine-tunes and exports it.
#include "whisper.h"

#include <fmt/format.h>

#include "command.h"
#include "transcribe/audio_file.h"
#include "transcribe/transcriber.h"

using namespace ports;

namespace {

Whisper sized_by(const nlohmann::json& config) {
  return {.vocabulary = config.at("vocab_size"),
          .start_token = config.at("decoder_start_token_id"),
          .mels = config.at("num_mel_bins"),
          .audio_positions = config.at("max_source_positions"),
          .text_positions = config.at("max_target_positions"),
          .width = config.at("d_model"),
          .heads = config.at("encoder_attention_heads"),
          .hidden = config.at("encoder_ffn_dim"),
          .encoder_layers = config.at("encoder_layers"),
          .decoder_layers = config.at("decoder_layers")};
}

Array as_row(const std::vector<std::int32_t>& tokens) {
  return Array::of(DType::i32, {1, std::ssize(tokens)}, {tokens.begin(), tokens.end()});
}

}  // namespace

int main(int argc, char** argv) {
  Command command("whisper",
                  "Transcribes audio files with Whisper. export takes one such file. run and train "
                  "take samples [b 480000] at 16 kHz, and then tokens or labels [b t].",
                  1e-5, {"transcribe"});
  std::string language;
  command.app.add_option("--language", language, "transcribe: such as en. By default, detected.");

  return command.main(argc, argv, [&] {
    const Whisper model = sized_by(command.config());
    const Weights weights = command.load();
    const auto log_mel = [&](Trace&, Tensor samples) { return model.log_mel(samples); };
    const auto encode = [&](Trace& t, Tensor features) {
      model.listen(t, features);
      return Outputs();
    };
    const auto decode = [&](Trace& t, Tensor x, Tensor start) { return model.next(t, x, start); };
    Program features(log_mel, weights);

    if (command.verb == "transcribe") {
      Program encoder(encode, weights), decoder(decode, weights);
      const Transcriber transcriber(
          command.folder, language,
          [&](const std::vector<float>& window) {
            encoder(features(Array({1, model.window()}, window)));
          },
          [&](const std::vector<std::int32_t>& tokens, std::int32_t start) {
            const Array logits = decoder(as_row(tokens), as_row({start}).reshaped({}))[0];
            return std::vector(logits.data<float>().begin(), logits.data<float>().end());
          });
      for (const std::string& file : command.files)
        fmt::println("{}", transcriber.transcribe(read_audio(file)));
    } else if (command.verb == "run") {
      command.run([&](Trace& t, Tensor x,
                      Tensor tokens) { return model.predict(t, model.log_mel(x), tokens); },
                  weights, command.arrays({"samples", "tokens"}));
    } else if (command.verb == "train") {
      command.train([&](Trace& t, Tensor x,
                        Tensor labels) { return model.loss(t, model.log_mel(x), labels); },
                    weights, command.arrays({"samples", "labels"}));
    } else {
      if (command.files.size() > 1) throw Error("export takes one audio file");
      std::vector<float> window = read_audio(command.files[0]);
      window.resize(model.window());
      const Array samples({1, model.window()}, window);
      const ExportInput tokens{"tokens", as_row({static_cast<std::int32_t>(model.start_token)}),
                               "_ length"};
      command.ship({{"log_mel", log_mel, {{"samples", samples}}, {"features"}},
                    {"encode", encode, {{"features", features(samples)[0]}}},
                    {"decode", decode, {tokens, {"start", Array(DType::i32, {})}}, {"logits"}}},
                   weights, {{"length", model.text_positions}});
    }
  });
}
