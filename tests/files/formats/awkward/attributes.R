# Writes attributes.rds with base R. The attributes are those that haven and bit64 set.
x <- data.frame(id = 1:3)
x$smoker <- structure(
  c(1, 2, 9), labels = c(yes = 1, no = 2, refused = 9), na_values = 9,
  class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "double")
)
x$drinks <- structure(
  c(4L, 98L, 0L), na_range = c(97, Inf),
  class = c("haven_labelled_spss", "haven_labelled", "vctrs_vctr", "integer")
)
x$disease <- structure(c("0", "1", "1"), labels = c(Yes = "0", No = "1"))
words <- writeBin(c(61L, 0L, -58L, -1L, 0L, NA), raw(), endian = "little")
x$count <- structure(readBin(words, "double", 3, endian = "little"), class = "integer64")
x$pgs <- scale(c(1, 2, 3))
x$onset <- as.POSIXct(c("2010-06-01", NA, "2037-07-07"), tz = "Europe/London")
x$first <- structure(c(-1, Inf, 0), class = "Date")
x$visits <- list(1:2, "a", NULL)
x$components <- matrix(1:6, 3)
saveRDS(x, "attributes.rds")
