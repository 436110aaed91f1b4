// A kernel and the loop that follows it, as one. Each share runs the loop on its rows of the result
// as they are completed, and the tiles that lie across two shares come last.
#include <chrono>

#include "targets/cpu/loops/loop.h"

namespace einloom::cpu {
namespace {

using Clock = std::chrono::steady_clock;

class WithEpilogue final : public Kernel {
 public:
  WithEpilogue(KernelPtr producer, std::unique_ptr<LoopKernel> loop, const void* result)
      : producer_(std::move(producer)),
        loop_(std::move(loop)),
        result_(result),
        row_points_(loop_->points() / producer_->rows()) {
    reserve(producer_->scratch_bytes());
    loop_scratch_ = reserve(loop_->scratch_bytes());
    divide_into(producer_->shares());
  }

  void run(Share share) override {
    Follower follower(*this, share);
    share.consumer = &follower;
    producer_->run(share);
    if (share.index == 0) epilogue_seconds_ = follower.spent.count();
  }

  void finish(std::byte* scratch) override {
    std::int64_t next = 0;
    for (int index = 0; index < shares(); ++index) {
      const Range done = tiles_within(Share{index, shares()}.of(producer_->rows()));
      if (next < done.begin) loop_->run_tiles({next, done.begin}, scratch + loop_scratch_);
      next = done.end;
    }
    loop_->merge_totals(scratch + loop_scratch_, shares(), scratch_bytes());
  }

  double epilogue_seconds() const override { return epilogue_seconds_; }

 private:
  class Follower final : public RowConsumer {
   public:
    Follower(const WithEpilogue& kernel, Share share)
        : kernel_(kernel),
          scratch_(share.scratch + kernel.loop_scratch_),
          top_(share.of(kernel.producer_->rows()).begin),
          next_(kernel.tiles_within({top_, top_}).begin) {
      kernel_.loop_->start(scratch_);
    }

    void expect(std::int64_t begin, std::int64_t end, Lookahead& lookahead) override {
      kernel_.loop_->request(kernel_.points_of({top_ + begin, top_ + end}), kernel_.result_,
                             lookahead);
    }

    void consume(std::int64_t end) override {
      const Clock::time_point start = Clock::now();
      const Range tiles{next_, kernel_.tiles_within({top_, top_ + end}).end};
      kernel_.loop_->run_tiles(tiles, scratch_);
      next_ = tiles.end;
      spent += Clock::now() - start;
    }

    std::chrono::duration<double> spent{};

   private:
    const WithEpilogue& kernel_;
    std::byte* scratch_;
    std::int64_t top_;   // the share's first row
    std::int64_t next_;  // tile
  };

  Range points_of(Range rows) const { return {rows.begin * row_points_, rows.end * row_points_}; }
  Range tiles_within(Range rows) const { return loop_->tiles_within(points_of(rows)); }

  KernelPtr producer_;
  std::unique_ptr<LoopKernel> loop_;
  const void* result_;
  std::int64_t row_points_;
  std::size_t loop_scratch_ = 0;
  double epilogue_seconds_ = 0;
};

}  // namespace

KernelPtr with_epilogue(KernelPtr producer, std::unique_ptr<LoopKernel> loop, const void* result) {
  return std::make_unique<WithEpilogue>(std::move(producer), std::move(loop), result);
}

}  // namespace einloom::cpu
