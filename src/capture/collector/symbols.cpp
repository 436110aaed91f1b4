#include "capture/collector/symbols.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>

#include <cstdlib>
#include <cstring>
#include <string_view>

namespace einloom::capture {
namespace {

template <class Allocated>
using Owned = std::unique_ptr<Allocated, decltype(&std::free)>;

/// As "llm_graph_context::build_ffn": demangled, without the parameters or a suffix like ".cold".
std::string function_name(const char* symbol) {
  if (symbol == nullptr) return "";
  std::string whole(symbol, std::strcspn(symbol, "."));
  const Owned<char> demangled(whole.starts_with("_Z")
                                  ? abi::__cxa_demangle(whole.c_str(), nullptr, nullptr, nullptr)
                                  : nullptr,
                              std::free);
  if (!demangled) return whole;
  const std::string name = demangled.get();
  int depth = 0;
  for (std::size_t at = name.rfind(')'); at != std::string::npos; --at) {
    depth += static_cast<int>(name[at] == ')') - static_cast<int>(name[at] == '(');
    if (depth == 0) return name.substr(0, at);
  }
  return demangled.get();
}

Dwarf_Word number_of(Dwarf_Die& entry, unsigned attribute) {
  Dwarf_Attribute found;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&entry, attribute, &found), &number);
  return number;
}

std::string name_of(Dwarf_Die& function) {
  Dwarf_Attribute found;
  const char* linked =
      dwarf_formstring(dwarf_attr_integrate(&function, DW_AT_linkage_name, &found));
  return function_name(linked != nullptr ? linked : dwarf_diename(&function));
}

/// By a walk of all units, since clang writes no table of their addresses.
bool find_unit(Dwarf* dwarf, Dwarf_Addr address, Dwarf_Die& unit) {
  Dwarf_CU* current = nullptr;
  while (dwarf_get_units(dwarf, current, &current, nullptr, nullptr, &unit, nullptr) == 0)
    if (dwarf_haspc(&unit, address) == 1) return true;
  return false;
}

/// The inlined calls that contain `address`, outermost first.
bool find_inlined(Dwarf_Die& parent, Dwarf_Addr address, std::vector<Dwarf_Die>& calls) {
  Dwarf_Die child;
  for (int status = dwarf_child(&parent, &child); status == 0;
       status = dwarf_siblingof(&child, &child)) {
    if (dwarf_haspc(&child, address) == 1) {
      if (dwarf_tag(&child) == DW_TAG_inlined_subroutine) calls.push_back(child);
      find_inlined(child, address, calls);
      return true;
    }
    if (dwarf_tag(&child) == DW_TAG_namespace && find_inlined(child, address, calls)) return true;
  }
  return false;
}

std::vector<Frame> look_up(Dwfl_Module* module, Frame frame) {
  const auto text = [](const char* characters) { return characters == nullptr ? "" : characters; };
  std::vector<Frame> calls;
  Dwarf_Addr bias = 0;
  Dwarf* dwarf = dwfl_module_getdwarf(module, &bias);
  Dwarf_Die unit;
  if (dwarf != nullptr && find_unit(dwarf, frame.address - bias, unit)) {
    if (Dwarf_Line* line = dwarf_getsrc_die(&unit, frame.address - bias)) {
      frame.file = text(dwarf_linesrc(line, nullptr, nullptr));
      dwarf_lineno(line, &frame.line);
    }
    Dwarf_Files* files = nullptr;
    dwarf_getsrcfiles(&unit, &files, nullptr);
    std::vector<Dwarf_Die> inlined;
    find_inlined(unit, frame.address - bias, inlined);
    for (auto call = inlined.rbegin(); call != inlined.rend(); ++call) {
      frame.function = name_of(*call);
      calls.push_back(frame);
      frame.file = text(dwarf_filesrc(files, number_of(*call, DW_AT_call_file), nullptr, nullptr));
      frame.line = static_cast<int>(number_of(*call, DW_AT_call_line));
    }
  }
  frame.function = function_name(dwfl_module_addrname(module, frame.address));
  calls.push_back(frame);
  return calls;
}

Dwfl* open_module(const std::string& path) {
  // Only the file itself: the standard search for debug files may ask a server.
  static const Dwfl_Callbacks callbacks{.find_debuginfo = [](Dwfl_Module*, void**, const char*,
                                                             Dwarf_Addr, const char*, const char*,
                                                             GElf_Word, char**) { return -1; }};
  Dwfl* session = dwfl_begin(&callbacks);
  dwfl_report_elf(session, path.c_str(), path.c_str(), -1, 0, true);
  dwfl_report_end(session, nullptr, nullptr);
  return session;
}

bool is_plumbing(const Frame& frame) {
  const std::string_view file = std::string_view(frame.module).substr(frame.module.rfind('/') + 1);
  return file.starts_with("libggml") || file.starts_with("libeinloom-record") ||
         frame.function.starts_with("einloom::capture::");
}

}  // namespace

void Symbols::Close::operator()(Dwfl* session) const { dwfl_end(session); }

const std::vector<Frame>& Symbols::calls_at(const Frame& frame) {
  Module& module = modules_[frame.module];
  if (!module.session) module.session.reset(open_module(frame.module));
  std::vector<Frame>& calls = module.calls[frame.address];
  if (calls.empty()) {
    Dwfl_Module* loaded = dwfl_addrmodule(module.session.get(), frame.address);
    calls = loaded == nullptr ? std::vector{frame} : look_up(loaded, frame);
  }
  return calls;
}

std::vector<Frame> Symbols::resolve(const std::vector<Frame>& stack) {
  std::vector<Frame> resolved;
  for (const Frame& frame : stack) {
    if (frame.module.empty()) {
      resolved.push_back(frame);
      continue;
    }
    if (resolved.empty() && is_plumbing(frame)) continue;
    for (const Frame& call : calls_at(frame))
      if (!resolved.empty() || !is_plumbing(call)) resolved.push_back(call);
  }
  return resolved;
}

}  // namespace einloom::capture
