target_sources(tilemul_objects PRIVATE accuracy.cpp random.cpp trial.cpp)
