// An exported function as its callers see it.
#pragma once

#include "export/c/interface.h"

namespace einloom::exporting {

struct EntryPointTexts {
  /// In the header, and in the library.
  std::string declaration, definition;
  /// In the command: a line of its help, the function that calls it on files, and a row for that.
  std::string usage, call_on_files, table_row;
};

EntryPointTexts entry_point_texts(const Interface& interface, const SizedFunction& function,
                                  const Interface::Function& names);

}  // namespace einloom::exporting
