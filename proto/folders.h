#ifndef RW_FOLDERS_H
#define RW_FOLDERS_H

/* Makes a folder and those above it, where they are missing. Returns 0 or a negative errno value.
 */
int rw_make_folders(const char *folder);

#endif
