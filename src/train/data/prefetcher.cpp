#include "train/data/prefetcher.h"

#include <algorithm>

namespace einloom {

void Prefetcher::begin(const Request& request) {
  cancel();
  const Examples& examples = Examples::of(request.data);
  if (arrays_.empty() || arrays_[0].shape()[0] != request.count)
    arrays_ = examples.empty_batch(request.count);
  request_ = request;
  errors_.assign(request.rows.count, nullptr);
  next_ = 0;
  const auto workers = std::min<std::int64_t>(examples.reader()->workers(), request.rows.count);
  while (std::ssize(threads_) < workers)
    threads_.push_back(std::async(std::launch::async, &Prefetcher::read_rows, this));
}

void Prefetcher::take(const Request& request, std::vector<Array>& arrays) {
  const bool is_begun = request_ && &Examples::of(request_->data) == &Examples::of(request.data) &&
                        request_->start == request.start && request_->count == request.count;
  if (!is_begun) begin(request);
  wait();
  read_rows();  // all of them if there are no workers, and otherwise none
  request_.reset();
  for (const std::exception_ptr& error : errors_) {
    if (error) std::rethrow_exception(error);
  }
  arrays.swap(arrays_);
}

void Prefetcher::wait() {
  for (const std::future<void>& thread : threads_) thread.wait();
  threads_.clear();
}

void Prefetcher::cancel() {
  next_ = std::ssize(errors_);
  wait();
}

void Prefetcher::read_rows() {
  const Examples& examples = Examples::of(request_->data);
  for (std::int64_t i = next_++; i < std::ssize(errors_); i = next_++) {
    const std::int64_t row = request_->rows.first + i;
    try {
      examples.copy_example(request_->start + row, arrays_, row);
    } catch (...) {
      errors_[i] = std::current_exception();
      next_ = std::ssize(errors_);
    }
  }
}

}  // namespace einloom
