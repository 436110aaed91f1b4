// What `einloom finetune` prints at its end.
#pragma once

#include "models/finetune/finetune.h"

namespace einloom::tools {

void print_finetune_report(const models::FinetuneOptions& options,
                           const models::FinetuneReport& report);
void print_finetune_json(const models::FinetuneOptions& options,
                         const models::FinetuneReport& report);

}  // namespace einloom::tools
