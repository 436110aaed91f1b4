// write-model FILE: writes the tiny language model on which the guides' commands run.
#include "models/chat_templates.h"
#include "models/tiny_model.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  using namespace einloom::testing;
  TinyModel{.type = GGML_TYPE_Q8_0, .chat_template = chatml_template}.write(argv[1]);
}
