// Pooling and its gradients on channels-last images, with a thread for each element of the result.
#pragma once

#include "elements.cuh"

struct Range {
  int begin, end;
};

/// How the windows slide along one axis.
struct Slide {
  int input, output, kernel, stride, padding;

  /// The pixels of a window, without the padding.
  INLINE Range pixels_of(int window) const {
    const int first = window * stride - padding;
    return {scalar::maximum(first, 0), scalar::minimum(first + kernel, input)};
  }
  INLINE Range windows_over(int pixel) const {
    const int reach = pixel + padding - kernel;
    return {reach < 0 ? 0 : reach / stride + 1,
            scalar::minimum((pixel + padding) / stride + 1, output)};
  }
};

/// A pixel or a window, by its number within an image.
using Place = int;

/// Images with fewer axes have outer ones of size 1.
struct Pooling {
  long long images, channels;
  Slide z, y, x;

  INLINE long long pixels() const { return z.input * y.input * x.input; }
  INLINE long long windows() const { return z.output * y.output * x.output; }
  INLINE float area() const { return static_cast<float>(z.kernel) * y.kernel * x.kernel; }

  INLINE void for_pixels_of(Place window, auto visit) const {
    for_box(z.pixels_of(window / x.output / y.output), y.pixels_of(window / x.output % y.output),
            x.pixels_of(window % x.output), y.input, x.input, visit);
  }
  INLINE void for_windows_over(Place pixel, auto visit) const {
    for_box(z.windows_over(pixel / x.input / y.input), y.windows_over(pixel / x.input % y.input),
            x.windows_over(pixel % x.input), y.output, x.output, visit);
  }

  static INLINE void for_box(Range zs, Range ys, Range xs, int height, int width, auto visit) {
    for (int k = zs.begin; k < zs.end; ++k) {
      for (int j = ys.begin; j < ys.end; ++j) {
        for (int i = xs.begin; i < xs.end; ++i) visit((k * height + j) * width + i);
      }
    }
  }
};

/// Where this thread's element lies, in a result with `places` in each image.
struct Element {
  INLINE Element(const Pooling& n, long long places)
      : image(thread_number() / n.channels / places),
        channel(thread_number() % n.channels),
        place(thread_number() / n.channels % places) {}

  /// The element of the same image and channel at another place of another tensor.
  INLINE float in(const auto* tensor, const Pooling& n, long long places, Place other) const {
    return tensor[(image * places + other) * n.channels + channel];
  }

  long long image, channel;
  Place place;
};

/// The first NaN of a window, or else its first largest pixel.
INLINE Place winner_of(const Pooling& n, const Element& own, const auto* x, Place window) {
  Place winner = -1;
  float largest = 0;
  n.for_pixels_of(window, [&](Place pixel) {
    const float value = own.in(x, n, n.pixels(), pixel);
    if (winner >= 0 && (largest != largest || value <= largest)) return;
    winner = pixel;
    largest = value;
  });
  return winner;
}

template <class T>
INLINE void max_pool(Pooling n, const auto* x, T* y) {
  const Element own(n, n.windows());
  if (own.image >= n.images) return;
  float largest = -infinity();
  n.for_pixels_of(own.place, [&](Place pixel) {
    largest = scalar::maximum(largest, own.in(x, n, n.pixels(), pixel));
  });
  y[thread_number()] = T(largest);
}

template <class T>
INLINE void max_pool_gradient(Pooling n, const auto* x, const auto* d_y, T* d_x) {
  const Element own(n, n.pixels());
  if (own.image >= n.images) return;
  float sum = 0;
  n.for_windows_over(own.place, [&](Place window) {
    if (winner_of(n, own, x, window) == own.place) sum += own.in(d_y, n, n.windows(), window);
  });
  d_x[thread_number()] = T(sum);
}

template <class T>
INLINE void average_pool(Pooling n, const auto* x, T* y) {
  const Element own(n, n.windows());
  if (own.image >= n.images) return;
  float sum = 0;
  n.for_pixels_of(own.place, [&](Place pixel) { sum += own.in(x, n, n.pixels(), pixel); });
  y[thread_number()] = T(sum / n.area());
}

template <class T>
INLINE void average_pool_gradient(Pooling n, const auto* d_y, T* d_x) {
  const Element own(n, n.pixels());
  if (own.image >= n.images) return;
  float sum = 0;
  n.for_windows_over(own.place, [&](Place window) { sum += own.in(d_y, n, n.windows(), window); });
  d_x[thread_number()] = T(sum / n.area());
}
