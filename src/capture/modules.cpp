#include "capture/modules.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "capture/digest.h"

namespace einloom::capture {
namespace {

template <class Item>
const Item* at_address(std::uintptr_t address) {
  return reinterpret_cast<const Item*>(address);  // NOLINT(performance-no-int-to-ptr)
}

std::span<const std::byte> contents_of(const Module& module, const ElfW(Phdr) & segment) {
  return {at_address<std::byte>(module.base + segment.p_vaddr), segment.p_filesz};
}

/// The texts that the dynamic section has for DT_NEEDED or DT_SONAME.
std::vector<std::string> dynamic_texts(const Module& module, ElfW(Sxword) tag) {
  const auto dynamic = std::ranges::find(module.segments, PT_DYNAMIC, &ElfW(Phdr)::p_type);
  if (dynamic == module.segments.end()) return {};
  const auto* const first = at_address<ElfW(Dyn)>(module.base + dynamic->p_vaddr);
  std::uintptr_t strings = 0;
  for (const auto* entry = first; entry->d_tag != DT_NULL; ++entry)
    if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
  if (strings < module.base) strings += module.base;  // some loaders have not added it
  std::vector<std::string> texts;
  for (const auto* entry = first; entry->d_tag != DT_NULL; ++entry)
    if (entry->d_tag == tag) texts.emplace_back(at_address<char>(strings + entry->d_un.d_val));
  return texts;
}

/// Empty if these notes have none.
std::span<const std::byte> find_build_id(std::span<const std::byte> notes, std::size_t alignment) {
  const auto aligned = [&](std::size_t size) { return (size + alignment - 1) & -alignment; };
  for (ElfW(Nhdr) note; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const std::size_t start = aligned(sizeof note + note.n_namesz);
    if (start + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
        std::memcmp(&notes[sizeof note], ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0)
      return notes.subspan(start, note.n_descsz);
    notes = notes.subspan(std::min(aligned(start + note.n_descsz), notes.size()));
  }
  return {};
}

// conda-forge's libraries have no build id. Their data is not hashed, since installing them writes
// the prefix into it.
std::string build_id_of(const Module& module) {
  for (const auto& segment : module.segments) {
    if (segment.p_type != PT_NOTE) continue;
    const auto id = find_build_id(contents_of(module, segment), segment.p_align == 8 ? 8 : 4);
    if (!id.empty()) return hexadecimal(id);
  }
  std::vector<Digest> code;
  for (const auto& segment : module.segments) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & (PF_R | PF_X)) == (PF_R | PF_X))
      code.push_back(digest_of(contents_of(module, segment)));
  }
  return hexadecimal(digest_of(std::as_bytes(std::span(code))));
}

Library library_of(const Module& module) {
  struct Known {
    std::mutex mutex;
    std::map<std::pair<std::uintptr_t, std::string>, Library> libraries;
  };
  static Known& known = *new Known;  // a program may call ggml from its own static destructors
  const std::scoped_lock lock(known.mutex);
  const auto [entry, is_new] = known.libraries.try_emplace({module.base, module.name});
  if (is_new) {
    std::string path = module.path();
    if (path.empty()) path = module.name;
    entry->second = {path.substr(path.rfind('/') + 1), build_id_of(module)};
  }
  return entry->second;
}

}  // namespace

bool Module::contains(const void* address) const {
  const std::uintptr_t in_file = reinterpret_cast<std::uintptr_t>(address) - base;
  return std::ranges::any_of(segments, [&](const auto& segment) {
    return segment.p_type == PT_LOAD && in_file - segment.p_vaddr < segment.p_memsz;
  });
}

std::string Module::path() const {
  char resolved[PATH_MAX];
  return realpath(*name == 0 ? "/proc/self/exe" : name, resolved) == nullptr ? "" : resolved;
}

void for_each_module(const std::function<void(const Module&)>& visit) {
  auto* visitor = &visit;
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* data) {
        (**static_cast<decltype(visitor)*>(data))(
            {module->dlpi_name, module->dlpi_addr, {module->dlpi_phdr, module->dlpi_phnum}});
        return 0;
      },
      static_cast<void*>(&visitor));
}

std::vector<Library> loaded_ggml(const void* inside_core) {
  std::vector<Library> libraries;
  std::vector<std::string> core_names;
  for_each_module([&](const Module& module) {
    if (!module.contains(inside_core)) return;
    libraries.push_back(library_of(module));
    core_names = dynamic_texts(module, DT_SONAME);
  });
  if (core_names.empty()) return libraries;
  for_each_module([&](const Module& module) {
    const std::string_view name = module.name;
    if (name.substr(name.rfind('/') + 1).starts_with("libggml") &&
        std::ranges::count(dynamic_texts(module, DT_NEEDED), core_names[0]) > 0)
      libraries.push_back(library_of(module));
  });
  std::ranges::sort(libraries.begin() + 1, libraries.end(), {}, &Library::name);
  return libraries;
}

}  // namespace einloom::capture
