// All of einloom.
#pragma once

#include <einloom/array.h>
#include <einloom/cluster.h>
#include <einloom/dataset.h>
#include <einloom/device.h>
#include <einloom/error.h>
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
