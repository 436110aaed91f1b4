// All that writing, training and running a model takes. For ggml programs there are also
// <einloom/ggml.h>, <einloom/ggml_model.h> and <einloom/capture.h>.
//
// Names in a namespace `detail` are not for use, and may change with any release.
#pragma once

#include <einloom/array.h>
#include <einloom/audio.h>
#include <einloom/cluster.h>
#include <einloom/dataset.h>
#include <einloom/device.h>
#include <einloom/error.h>
#include <einloom/export.h>
#include <einloom/files.h>
#include <einloom/layers.h>
#include <einloom/lora.h>
#include <einloom/loss.h>
#include <einloom/notation.h>
#include <einloom/optimizer.h>
#include <einloom/program.h>
#include <einloom/results.h>
#include <einloom/tensor.h>
#include <einloom/trace.h>
#include <einloom/trainer.h>
#include <einloom/weights.h>
