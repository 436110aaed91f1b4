// Gathers, scatters and sorts. None uses an atomic, so their results repeat.
#pragma once

#include "reduction.cuh"

/// A tensor `[b n c]` whose rows are contiguous, or `[b n]`.
template <class T>
struct Rows {
  T* first;
  long long batch_stride, row_stride;

  INLINE T* at(long long batch, long long row) const {
    return first + batch * batch_stride + row * row_stride;
  }
};

/// The indices are `[batch picks]`, and choose among `rows` rows of `width` elements.
struct Picks {
  long long batch, picks, rows, width;
};

/// A thread for each element of the result.
template <class From, class To>
INLINE void gather(Picks n, Rows<const From> table, Rows<const int> indices, To* result) {
  const long long i = thread_number();
  if (i >= n.batch * n.picks * n.width) return;
  const long long batch = i / n.width / n.picks;
  const int index = *indices.at(batch, i / n.width % n.picks);
  result[i] = index >= 0 && index < n.rows ? To(table.at(batch, index)[i % n.width]) : To(0.0F);
}

/// For few picks: a thread for each column of each table makes them all, in order.
template <Combine combine, class From, class To>
INLINE void scatter_in_turn(Picks n, Rows<const int> indices, Rows<const From> updates,
                            Rows<To> table) {
  const long long batch = thread_number() / n.width;
  const long long column = thread_number() % n.width;
  if (batch >= n.batch) return;
  for (int pick = 0; pick < n.picks; ++pick) {
    const int index = *indices.at(batch, pick);
    if (index < 0 || index >= n.rows) continue;
    To& element = table.at(batch, index)[column];
    element = combined<combine>(element, To(updates.at(batch, pick)[column]));
  }
}

/// A value's rank above its position. No two of a row are equal, so sorting them is stable.
using Key = unsigned long long;

INLINE unsigned rank_of(int x) { return x ^ 0x80000000U; }
INLINE unsigned rank_of(float x) {
  if (x != x) return ~0U;
  return x < 0 ? ~bits_of(x) : bits_of(x) | 0x80000000U;  // -0 as 0
}
INLINE unsigned position_in(Key key) { return static_cast<unsigned>(key); }
INLINE int integer_in(Key key) { return (key >> 32) ^ 0x80000000U; }

/// Sorting has brought the picks of a row together, and the thread at the first of them makes all.
template <Combine combine, class From, class To>
INLINE void scatter_sorted(Picks n, const Key* sorted, Rows<const From> updates, Rows<To> table) {
  const long long i = thread_number();
  if (i >= n.batch * n.picks * n.width) return;
  const long long batch = i / n.width / n.picks;
  const long long column = i % n.width;
  const Key* keys = sorted + batch * n.picks;
  long long at = i / n.width % n.picks;
  const int index = integer_in(keys[at]);
  if (index < 0 || index >= n.rows || (at > 0 && integer_in(keys[at - 1]) == index)) return;
  To element = table.at(batch, index)[column];
  for (; at < n.picks && integer_in(keys[at]) == index; ++at)
    element = combined<combine>(element, To(updates.at(batch, position_in(keys[at]))[column]));
  table.at(batch, index)[column] = element;
}

/// Each of `rows` rows of `length` is cut into runs of `run`.
struct Runs {
  long long rows, length, run;

  INLINE long long clipped(long long position) const {
    return position < length ? position : length;
  }
};

// The last pass of an argsort writes only the positions.
INLINE void put(Key* to, Key key) { *to = key; }
INLINE void put(int* to, Key key) { *to = position_in(key); }

/// Sorts each run: a thread counts the keys that are smaller than its own.
template <bool descending, class T, class Out>
INLINE void sort_runs(Runs n, Rows<const T> values, Out* result) {
  const long long row = thread_number() / n.length;
  if (row >= n.rows) return;
  const auto key_at = [&](long long position) {
    const unsigned rank = rank_of(+*values.at(row, position));
    return Key{descending ? ~rank : rank} << 32 | position;
  };
  const long long position = thread_number() % n.length;
  const long long start = position / n.run * n.run;
  const Key key = key_at(position);
  const int count = n.clipped(start + n.run) - start;
  int smaller = 0;
#pragma unroll 8
  for (int other = 0; other < count; ++other) smaller += key_at(start + other) < key;
  put(result + row * n.length + start + smaller, key);
}

/// Merges sorted runs in pairs: a thread finds its key's place in the other run by bisection.
template <class Out>
INLINE void merge_runs(Runs n, const Key* runs, Out* result) {
  const long long row = thread_number() / n.length;
  if (row >= n.rows) return;
  const Key* keys = runs + row * n.length;
  const long long position = thread_number() % n.length;
  const long long own = position / n.run;
  const long long other_start = n.clipped((own ^ 1) * n.run);
  long long low = other_start;
  long long high = n.clipped(other_start + n.run);
  while (low < high) {
    const long long middle = (low + high) / 2;
    if (keys[middle] < keys[position]) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const long long place = own / 2 * 2 * n.run + position % n.run + low - other_start;
  put(result + row * n.length + place, keys[position]);
}
