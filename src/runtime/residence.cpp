#include "runtime/residence.h"

namespace einloom {

class Residence::Guest final : public Executable {
 public:
  Guest(std::shared_ptr<Residence> home, std::size_t bytes, Build build)
      : home_(std::move(home)), bytes_(bytes), build_(std::move(build)) {
    const std::lock_guard lock(home_->mutex_);
    description_ = built().describe();
  }
  Guest(const Guest&) = delete;
  Guest& operator=(const Guest&) = delete;
  ~Guest() override {
    const std::lock_guard lock(home_->mutex_);
    home_->rooms_.erase(this);
  }

  void run() override {
    const std::lock_guard lock(home_->mutex_);
    built().run();
  }

  std::string describe() const override { return description_; }

 private:
  Executable& built() {
    auto& rooms = home_->rooms_;
    if (const auto own = rooms.find(this); own != rooms.end()) return *own->second.executable;
    const std::size_t idle = home_->held();
    const std::size_t free = home_->free_memory_();
    if (idle > (idle + free) / 8 || bytes_ > free / 2) rooms.clear();
    return *rooms.emplace(this, Room{bytes_, build_()}).first->second.executable;
  }

  std::shared_ptr<Residence> home_;
  std::size_t bytes_;
  Build build_;
  std::string description_;
};

std::unique_ptr<Executable> Residence::admit(std::size_t bytes, Build build) {
  return std::make_unique<Guest>(shared_from_this(), bytes, std::move(build));
}

std::size_t Residence::held() const {
  const std::lock_guard lock(mutex_);
  std::size_t bytes = 0;
  for (const auto& [guest, room] : rooms_) bytes += room.bytes;
  return bytes;
}

}  // namespace einloom
