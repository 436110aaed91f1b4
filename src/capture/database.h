// The SQLite container of a capture: four tables, each of an id and a zstd frame.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

struct sqlite3;
struct sqlite3_stmt;

namespace einloom::capture {

enum class Table { run, graphs, contents, chunks };

/// Errors give the cause alone, without the file's name.
class Database {
 public:
  enum class Mode { read, create, append };

  Database(const std::string& path, Mode mode);

  /// Of the format, for a file that is open for reading.
  int version() const { return version_; }

  std::vector<std::int64_t> ids(Table table);
  /// A row as it is stored. Throws if there is none.
  std::vector<std::byte> get(Table table, std::int64_t id);

  // The first of these begins a transaction.
  void put(Table table, std::int64_t id, std::span<const std::byte> frame);
  void erase(Table table, std::int64_t id);

  void commit();
  void vacuum();
  std::int64_t bytes();

 private:
  struct Close {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  using Statement = std::unique_ptr<sqlite3_stmt, Close>;

  void open(const std::string& path, int flags);
  void open_for_reading(const std::string& path);
  void open_for_writing(const std::string& path);
  void create(const std::string& path);
  void check(int status) const;
  void execute(const std::string& sql);
  Statement prepare(const std::string& sql);
  bool step(const Statement& statement);
  std::int64_t number(const std::string& sql);
  void begin();

  std::unique_ptr<sqlite3, Close> connection_;
  int version_ = 0;
  std::array<Statement, 4> by_id_;  // for each table: its select when reading, else its insert
};

/// Whether a file starts as a capture of any version does.
bool has_capture_header(std::string_view file);

std::vector<std::byte> compress(std::span<const std::byte> bytes);

/// Throws if the frame is damaged or holds more than `limit` bytes.
std::vector<std::byte> decompress(std::span<const std::byte> frame, std::size_t limit);

}  // namespace einloom::capture
