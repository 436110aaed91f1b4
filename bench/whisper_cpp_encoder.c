// Times whisper.cpp's encoder with its defaults, for compare_export.py. As the exported `encode`
// does, it also projects the keys and values that the decoder attends to.
//
//   whisper_cpp_encoder MODEL.bin THREADS RUNS
#include <ggml-backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <whisper.h>

int main(int argc, char** argv) {
  if (argc != 4) {
    fputs("usage: whisper_cpp_encoder MODEL.bin THREADS RUNS\n", stderr);
    return 2;
  }
  ggml_backend_load_all();
  struct whisper_context_params options = whisper_context_default_params();
  options.use_gpu = false;
  struct whisper_context* model = whisper_init_from_file_with_params(argv[1], options);
  if (model == NULL) return 1;

  const int mels = whisper_model_n_mels(model);
  const int frames = 2 * whisper_n_audio_ctx(model);
  float* features = malloc(sizeof(float) * mels * frames);
  for (int i = 0; i < mels * frames; ++i) features[i] = (float)(i * 37 % 101) / 50 - 1;
  if (whisper_set_mel(model, features, frames, mels) != 0) return 1;
  free(features);

  // The milliseconds of each run.
  for (int run = atoi(argv[3]); run > 0; --run) {
    const int64_t start = ggml_time_us();
    if (whisper_encode(model, 0, atoi(argv[2])) != 0) return 1;
    printf("%.3f\n", (double)(ggml_time_us() - start) / 1000);
  }
  return 0;
}
