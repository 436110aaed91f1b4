// All of einloom.
#pragma once

#include <einloom/array.h>
#include <einloom/device.h>
#include <einloom/error.h>
#include <einloom/layers.h>
#include <einloom/notation.h>
#include <einloom/program.h>
#include <einloom/tensor.h>
#include <einloom/trace.h>
#include <einloom/weights.h>
