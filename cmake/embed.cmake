# Writes FILES to OUTPUT as C++ initialisers {"path below ROOT", "text"}.
set(initialisers "")
foreach(file IN LISTS FILES)
  file(RELATIVE_PATH name ${ROOT} ${file})
  file(READ ${file} text)
  string(APPEND initialisers "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${initialisers}")
