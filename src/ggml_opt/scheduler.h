// What the program's scheduler says about where to train.
#pragma once

#include <einloom/device.h>
#include <ggml-backend.h>

namespace einloom::ggml_opt {

/// The memory that the device of `open_device` works on.
ggml_backend_buffer_type_t working_memory(ggml_backend_sched_t scheduler);

/// `cpu` if the CPU or an accelerator of it leads, else the lead's ggml device. Either has the
/// threads of the scheduler's CPU back end, up to one for each core.
Device open_device(ggml_backend_sched_t scheduler);

}  // namespace einloom::ggml_opt
