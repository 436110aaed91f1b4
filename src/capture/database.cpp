#include "capture/database.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>
#include <zstd.h>

#include <cstring>

#include "base/error.h"
#include "capture/codec.h"
#include "capture/input_file.h"

namespace einloom::capture {
namespace {

constexpr std::int64_t application_id = 0x45494e4c;  // "EINL"
constexpr int page_bytes = 8192;
/// Level 1 takes four times as long, for a file that is an eighth smaller.
constexpr int compression_level = -1;
constexpr std::array table_names = {"run", "graphs", "contents", "chunks"};

std::size_t index_of(Table table) { return static_cast<std::size_t>(table); }

std::string definition_of(const char* table) {
  return fmt::format("CREATE TABLE {} (id INTEGER PRIMARY KEY, data BLOB NOT NULL)", table);
}

}  // namespace

void Database::Close::operator()(sqlite3* connection) const { sqlite3_close(connection); }
void Database::Close::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Database::Database(const std::string& path, Mode mode) {
  if (mode == Mode::read) open_for_reading(path);
  if (mode == Mode::create) create(path);
  if (mode == Mode::append) open_for_writing(path);
  for (std::size_t table = 0; table < table_names.size(); ++table) {
    by_id_[table] = prepare(
        mode == Mode::read ? fmt::format("SELECT data FROM {} WHERE id = ?", table_names[table])
                           : fmt::format("REPLACE INTO {} VALUES (?, ?)", table_names[table]));
  }
}

void Database::open(const std::string& path, int flags) {
  // SQLite gives a meaning to names such as ":memory:" and "file:x".
  const std::string plain = path.starts_with('/') ? path : "./" + path;
  sqlite3* connection = nullptr;
  const int status = sqlite3_open_v2(plain.c_str(), &connection, flags, nullptr);
  connection_.reset(connection);
  check(status);
  sqlite3_busy_timeout(connection, 30'000);
}

void Database::open_for_reading(const std::string& path) {
  // A writer that was killed leaves a journal, which only a writable connection can roll back.
  const bool has_journal = access((path + "-journal").c_str(), F_OK) == 0;
  open(path, has_journal ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY);
  sqlite3_db_config(connection_.get(), SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  sqlite3_db_config(connection_.get(), SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  execute("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON; PRAGMA query_only = ON");
  if (number("PRAGMA application_id") != application_id)
    fail("it is an SQLite database, but not a capture");
  version_ = static_cast<int>(number("PRAGMA user_version"));
  if (version_ < 1 || version_ > format_version) {
    fail("it has format version {}, and this einloom reads versions 1 to {}. Use a newer einloom",
         version_, format_version);
  }
  // SQLite would fill a last page that is cut short with zeros.
  const std::int64_t expected_bytes = bytes();
  if (InputFile(path).size() < expected_bytes) check(SQLITE_CORRUPT);
  // A computed column or a virtual table would run the file's own SQL.
  for (const char* table : table_names) {
    if (number(fmt::format("SELECT count(*) FROM sqlite_schema WHERE name = '{}' AND sql = '{}'",
                           table, definition_of(table))) != 1) {
      fail("it is damaged: the table {} is missing or altered", table);
    }
  }
}

void Database::open_for_writing(const std::string& path) {
  open(path, SQLITE_OPEN_READWRITE);
  // The journal guards against a killed process. A power cut is not worth waiting for the disk.
  execute("PRAGMA synchronous = OFF");
}

void Database::create(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor < 0) fail("{}", std::strerror(errno));
  close(descriptor);
  open_for_writing(path);
  execute(fmt::format("PRAGMA page_size = {}", page_bytes));
  begin();
  execute(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", application_id,
                      format_version));
  for (const char* table : table_names) execute(definition_of(table));
}

void Database::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB) fail("it is truncated or damaged");
  if (status == SQLITE_FULL) fail("the disk is full");
  const int cause = sqlite3_system_errno(connection_.get());
  const bool from_system = (status == SQLITE_IOERR || status == SQLITE_CANTOPEN) && cause != 0;
  fail("{}", from_system ? std::strerror(cause) : sqlite3_errstr(status));
}

void Database::execute(const std::string& sql) {
  check(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

Database::Statement Database::prepare(const std::string& sql) {
  sqlite3_stmt* statement = nullptr;
  check(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr));
  return Statement(statement);
}

bool Database::step(const Statement& statement) {
  const int status = sqlite3_step(statement.get());
  if (status != SQLITE_ROW) sqlite3_reset(statement.get());
  check(status);
  return status == SQLITE_ROW;
}

std::int64_t Database::number(const std::string& sql) {
  const Statement statement = prepare(sql);
  return step(statement) ? sqlite3_column_int64(statement.get(), 0) : 0;
}

std::vector<std::int64_t> Database::ids(Table table) {
  const Statement statement =
      prepare(fmt::format("SELECT id FROM {} ORDER BY id", table_names[index_of(table)]));
  std::vector<std::int64_t> ids;
  while (step(statement)) {
    const std::int64_t id = sqlite3_column_int64(statement.get(), 0);
    if (!ids.empty() && id <= ids.back()) check(SQLITE_CORRUPT);
    ids.push_back(id);
  }
  return ids;
}

std::vector<std::byte> Database::get(Table table, std::int64_t id) {
  const Statement& select = by_id_[index_of(table)];
  sqlite3_bind_int64(select.get(), 1, id);
  if (!step(select))
    fail("it is damaged: the table {} has no row {}", table_names[index_of(table)], id);
  const auto* data = static_cast<const std::byte*>(sqlite3_column_blob(select.get(), 0));
  std::vector<std::byte> frame(data, data + sqlite3_column_bytes(select.get(), 0));
  sqlite3_reset(select.get());
  return frame;
}

void Database::begin() {
  if (sqlite3_get_autocommit(connection_.get()) != 0) execute("BEGIN");
}

void Database::put(Table table, std::int64_t id, std::span<const std::byte> frame) {
  begin();
  const Statement& insert = by_id_[index_of(table)];
  sqlite3_bind_int64(insert.get(), 1, id);
  check(sqlite3_bind_blob64(insert.get(), 2, frame.data(), frame.size(), SQLITE_STATIC));
  step(insert);
}

void Database::erase(Table table, std::int64_t id) {
  begin();
  execute(fmt::format("DELETE FROM {} WHERE id = {}", table_names[index_of(table)], id));
}

void Database::commit() {
  if (sqlite3_get_autocommit(connection_.get()) == 0) execute("COMMIT");
}

void Database::vacuum() {
  commit();
  execute("VACUUM");
}

std::int64_t Database::bytes() { return number("PRAGMA page_count") * page_bytes; }

bool has_capture_header(std::string_view file) {
  constexpr std::size_t application_id_at = 68;
  return file.starts_with("SQLite format 3") && file.size() > application_id_at &&
         file.substr(application_id_at).starts_with("EINL");
}

std::vector<std::byte> compress(std::span<const std::byte> bytes) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                                  ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, compression_level);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  std::vector<std::byte> frame(ZSTD_compressBound(bytes.size()));
  const std::size_t size =
      ZSTD_compress2(context.get(), frame.data(), frame.size(), bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0) fail("{}", ZSTD_getErrorName(size));
  frame.resize(size);
  return frame;
}

std::vector<std::byte> decompress(std::span<const std::byte> frame, std::size_t limit) {
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                                  ZSTD_freeDCtx);
  const unsigned long long size = ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > limit) fail("it is damaged: a row is not a zstd frame of at most {} bytes", limit);
  std::vector<std::byte> bytes(size);
  const std::size_t result =
      ZSTD_decompressDCtx(context.get(), bytes.data(), size, frame.data(), frame.size());
  if (result != size) fail("it is damaged: {}", ZSTD_getErrorName(result));
  return bytes;
}

}  // namespace einloom::capture
