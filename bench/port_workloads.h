// Fine-tuning the models of examples/ports/, at their published sizes and without a download.
#pragma once

#include "workloads.h"

namespace bench {

const std::vector<std::string>& port_names();
Workload make_port_workload(const std::string& name, const einloom::Device& device,
                            const Scale& scale = {});

}  // namespace bench
