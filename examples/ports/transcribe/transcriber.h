// Whisper's greedy decoding, from samples to text. The model comes as two functions, so this serves
// both the einloom program and the exported C.
#pragma once

#include <algorithm>
#include <cmath>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <span>

namespace ports {

class Transcriber {
 public:
  /// Encodes one window of samples.
  using Listen = std::function<void(const std::vector<float>& window)>;
  /// The logits after `tokens`, which follow `start` earlier ones.
  using Next = std::function<std::vector<float>(const std::vector<std::int32_t>& tokens,
                                                std::int32_t start)>;

  /// `folder` has the published config.json, generation_config.json and vocab.json. With no
  /// `language`, each window's is detected.
  Transcriber(const std::string& folder, const std::string& language, Listen listen, Next next)
      : listen_(std::move(listen)),
        next_(std::move(next)),
        rules_(read_json(folder + "/generation_config.json")),
        pieces_(pieces_of(read_json(folder + "/vocab.json"))) {
    const nlohmann::json config = read_json(folder + "/config.json");
    window_ = config.at("max_source_positions").get<std::size_t>() * 320;
    most_tokens_ = config.at("max_target_positions");
    for (const auto& [name, token] : rules_.at("lang_to_id").items()) {
      if (language.empty() || name == "<|" + language + "|>") languages_.push_back(token);
    }
    if (languages_.empty()) throw std::runtime_error("the model has no language " + language);
  }

  std::string transcribe(std::span<const float> samples) const {
    std::string text;
    while (!samples.empty()) {
      const std::size_t length = samples.size() > window_ ? pause_in(samples) : samples.size();
      std::vector<float> window(window_);
      std::ranges::copy(samples.first(length), window.begin());
      listen_(window);
      text += decode();
      samples = samples.subspan(length);
    }
    return text.starts_with(' ') ? text.substr(1) : text;
  }

 private:
  static nlohmann::json read_json(const std::string& path) {
    std::ifstream file(path);
    if (!file) throw std::runtime_error(path + ": cannot open it");
    return nlohmann::json::parse(file);
  }

  /// The bytes of each token. vocab.json spells the printable bytes as their Latin-1 characters,
  /// and the others as the characters from U+0100 on.
  static std::map<std::int32_t, std::string> pieces_of(const nlohmann::json& vocabulary) {
    std::map<int, char> bytes;
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool is_printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      bytes[is_printable ? byte : spare++] = static_cast<char>(byte);
    }
    std::map<std::int32_t, std::string> pieces;
    for (const auto& [utf8, token] : vocabulary.items()) {
      std::string& piece = pieces[token];
      for (std::size_t i = 0; i < utf8.size(); ++i) {
        const int lead = static_cast<unsigned char>(utf8[i]);
        piece += bytes[lead < 128 ? lead : (lead & 31) << 6 | (utf8[++i] & 63)];
      }
    }
    return pieces;
  }

  /// Where to end a window without cutting a word: at the quietest part of its last sixth.
  std::size_t pause_in(std::span<const float> samples) const {
    const std::size_t step = window_ / 300;
    std::map<float, std::size_t> by_energy;
    for (std::size_t end = window_ - window_ / 6; end <= window_; end += step) {
      const std::span part = samples.subspan(end - step, step);
      by_energy[std::inner_product(part.begin(), part.end(), part.begin(), 0.0F)] = end - step / 2;
    }
    return by_energy.begin()->second;
  }

  std::string decode() const {
    const std::int32_t end = rules_.at("eos_token_id");
    std::vector<float> logits = next_({rules_.at("decoder_start_token_id").get<std::int32_t>()}, 0);
    const std::int32_t language =
        std::ranges::max(languages_, {}, [&](std::int32_t token) { return logits.at(token); });
    const std::int32_t task = rules_.at("task_to_id").at("transcribe");
    logits = next_({language, task, rules_.at("no_timestamps_token_id").get<std::int32_t>()}, 1);
    for (const std::size_t token : rules_.at("begin_suppress_tokens")) logits.at(token) = -INFINITY;

    std::string text;
    for (std::int32_t position = 4; position < most_tokens_; ++position) {
      for (const std::size_t token : rules_.at("suppress_tokens")) logits.at(token) = -INFINITY;
      logits.resize(end + 1);  // the later tokens are no text
      const auto token =
          static_cast<std::int32_t>(std::ranges::max_element(logits) - logits.begin());
      if (token == end) return text;
      text += pieces_.at(token);
      logits = next_({token}, position);
    }
    std::cerr << "warning: a window's text is cut off at " << most_tokens_ << " tokens\n";
    return text;
  }

  Listen listen_;
  Next next_;
  nlohmann::json rules_;
  std::map<std::int32_t, std::string> pieces_;
  std::vector<std::int32_t> languages_;
  std::size_t window_ = 0;
  std::int32_t most_tokens_ = 0;
};

}  // namespace ports
