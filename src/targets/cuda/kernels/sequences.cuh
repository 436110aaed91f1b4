// The lengths and offsets by which cuDNN knows the sequences that are packed in some rows.
#pragma once

#include "indexing.cuh"

struct Packing {
  int rows, width;
  int sequences;  // that there is room for
};

/// For one block. `first_keys` describes packed sequences if each token has that of the token
/// before it, or else its own place. If it does not, as with a sliding window, or if there are too
/// many, the one sequence is the first token. `offsets` has `pitch` numbers for each tensor.
template <int tensors>
INLINE void find_sequences(Packing n, Rows<const int> first_keys,
                           const long long (&token_strides)[tensors], int pitch, int* starts,
                           int* lengths, Key* offsets, bool* is_packed) {
  constexpr int threads = 256;
  const int tokens = n.rows * n.width, share = (tokens + threads - 1) / threads;
  const int begin = threadIdx.x * share, end = scalar::minimum(begin + share, tokens);
  const auto first_key = [&](int token) {
    return scalar::maximum(*first_keys.at(token / n.width, token % n.width), 0);
  };
  const auto is_start = [&](int token) { return first_key(token) == token % n.width; };
  int own = 0, strays = 0;
  for (int token = begin; token < end; ++token) {
    own += is_start(token);
    strays +=
        !is_start(token) && (token % n.width == 0 || first_key(token) != first_key(token - 1));
  }
  const int count = across<Combine::sum, 1, threads>(own);
  const bool fits = across<Combine::sum, 1, threads>(strays) == 0 && count <= n.sequences;

  __syncthreads();
  mailboxes()[threadIdx.x] = own;
  __syncthreads();
  int number = 0;
  for (int other = 0; other < threadIdx.x; ++other) number += mailboxes()[other];
  for (int token = begin; fits && token < end; ++token) {
    if (is_start(token)) starts[number++] = token;
  }
  __syncthreads();

  const auto start_of = [&](int i) {
    return !fits ? scalar::minimum(i, 1) : i < count ? starts[i] : tokens;
  };
  for (int i = threadIdx.x; i <= n.sequences; i += threads) {
    if (i < n.sequences) lengths[i] = start_of(i + 1) - start_of(i);
    for (int tensor = 0; tensor < tensors; ++tensor)
      offsets[tensor * pitch + i] = start_of(i) * token_strides[tensor];
  }
  if (threadIdx.x == 0) *is_packed = fits;
}
