file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(einloom-internal PRIVATE ${sources})

einloom_path_definition(dot EINLOOM_DOT "${EINLOOM_DOT}")
target_compile_definitions(einloom-internal PRIVATE "${dot}")

# The page is one file, so its modules are joined, each after those that it imports.
set(modules text.js model.js state.js geometry.js colouring.js diagram.js charts.js rows.js
  inspector.js finder.js plot.js keys.js main.js)
foreach(asset IN LISTS modules ITEMS page.html page.css)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS assets/${asset})
endforeach()
set(script "")
foreach(module IN LISTS modules)
  file(READ assets/${module} text)
  string(REGEX REPLACE "import {[^}]*} from \"[^\"]*\";\n" "" text "${text}")
  string(APPEND script "${text}\n")
endforeach()
file(READ assets/page.css style)
file(READ assets/page.html page)
string(REPLACE [[<link rel="stylesheet" href="page.css">]] "<style>\n${style}</style>"
  page "${page}")
string(REPLACE [[ src="main.js">]] ">\n${script}" page "${page}")

string(HEX "${page}" bytes)
string(REGEX REPLACE "(..)" "'\\\\x\\1',\n" bytes "${bytes}")
file(CONFIGURE OUTPUT page_template.inc CONTENT "${bytes}")
target_include_directories(einloom-internal PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
