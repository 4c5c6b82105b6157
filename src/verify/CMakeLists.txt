target_sources(tilemul_objects PRIVATE accuracy.cpp judge.cpp random.cpp trial.cpp)
